// Reads the server-sent events of one OpenAI completion or chat completion.
#ifndef SHARDWELL_CLI_BENCH_ANSWER_READER_H_
#define SHARDWELL_CLI_BENCH_ANSWER_READER_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "cli/bench/target.h"

namespace shardwell::bench {

// The limit on one event, and on the body of a response that is not a stream.
inline constexpr size_t kMaxEventBytes = 1 << 20;

// Returns the message of an error response in OpenAI's format or a similar one, or else the start
// of `body`. Long messages are truncated.
std::string ErrorMessage(std::string_view body);

// Builds the Reply to one request from the bytes of its response. The server is not trusted, so the
// sizes of each event and of the whole stream are limited.
class AnswerReader {
 public:
  AnswerReader(const Request& request, Clock::time_point sent);

  // Consumes bytes that arrived at `now`. They may end in the middle of a line.
  absl::Status Add(std::string_view bytes, Clock::time_point now);
  // Returns the reply, or an error if the stream had no token or ended early.
  absl::StatusOr<Reply> Finish() &&;

 private:
  // Handles the complete line in `line_`. A blank line ends an event.
  absl::Status EndLine(Clock::time_point now);
  // Records the text, usage and arrival time of one event.
  absl::Status HandleEvent(std::string_view data, Clock::time_point now);

  Reply reply_;
  // How many more bytes the stream may have.
  size_t bytes_left_;
  std::string line_;
  // The data lines so far of the event that is being read.
  std::string data_;
  // Whether a finish reason or [DONE] has arrived.
  bool finished_ = false;
};

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_ANSWER_READER_H_
