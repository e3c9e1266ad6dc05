// The part of a request's answer that its client has yet to be sent.
#ifndef SHARDWELL_COORDINATOR_API_RESPONSE_QUEUE_H_
#define SHARDWELL_COORDINATOR_API_RESPONSE_QUEUE_H_

#include <cstddef>
#include <deque>

#include "absl/container/flat_hash_map.h"
#include "coordinator/api/compact_response.h"

namespace shardwell {

// Takes the messages of a stream, and gives those to send. For an unstreamed request, that is one
// message at the end. For a stream they are the same messages, unless the client has fallen behind:
// then a choice's next tokens join its last waiting message, so that the backlog takes about as
// little memory as an unstreamed answer would. The class is not thread-safe.
class ResponseQueue {
 public:
  // A client is behind if this many messages wait.
  static constexpr size_t kMaxUnmergedMessages = 64;
  // About what a waiting message takes, apart from its text, tokens and logprobs.
  static constexpr size_t kBytesPerMessage = 768;

  explicit ResponseQueue(bool stream) : stream_(stream) {}

  // Takes the next message, which has one choice and `usage_so_far`.
  void Push(CompactResponse response);

  bool has_next() const;
  // Removes the next message. has_next must be true.
  CompactResponse Pop();

  // Returns about how much memory the waiting messages take.
  size_t bytes() const { return bytes_; }

 private:
  struct Entry {
    CompactResponse response;
    size_t bytes;
  };

  // Returns the waiting message that `response` should join, or null.
  Entry* EntryToJoin(const CompactResponse& response);

  bool stream_;
  std::deque<Entry> entries_;
  // The last waiting message of each choice that has one. A deque does not move its elements.
  absl::flat_hash_map<int, Entry*> last_of_choice_;
  size_t bytes_ = 0;
  // The output tokens of the whole stream so far, and those of them that are waiting.
  int completion_tokens_ = 0;
  int waiting_tokens_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_RESPONSE_QUEUE_H_
