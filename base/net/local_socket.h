// Streams of protobuf messages over Unix sockets, between one user's processes on one host. gRPC
// wakes about five threads for each message, and this wakes one.
#ifndef SHARDWELL_BASE_NET_LOCAL_SOCKET_H_
#define SHARDWELL_BASE_NET_LOCAL_SOCKET_H_

#include <google/protobuf/message_lite.h>

#include <memory>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/file.h"
#include "base/task_queue.h"

namespace shardwell {

// Returns whether `address` is a LocalListener's, and not HOST:PORT.
inline bool IsLocalAddress(const std::string& address) { return address.starts_with('@'); }

// One end of a stream of messages in both directions.
class LocalSocket {
 public:
  // Connects to a LocalListener. It refuses one that belongs to another user.
  static absl::StatusOr<std::unique_ptr<LocalSocket>> Connect(const std::string& address);
  explicit LocalSocket(UniqueFd fd) : fd_(std::move(fd)) {}
  ~LocalSocket() { Close(); }

  // Waits for the next message. Returns false if the stream has ended, or if the message is
  // malformed or larger than `max_bytes`. Only one thread may call it.
  bool Read(google::protobuf::MessageLite& message, size_t max_bytes);

  // Sends `message` without blocking. What the socket cannot take at once is written in the
  // background. Any thread may call it.
  void Send(const google::protobuf::MessageLite& message);
  // Ends the stream, which wakes a waiting Read. Any thread may call it, and it does not block.
  void Close();

 private:
  // Waits until `received_` has this many unparsed bytes. Returns false if the stream ends first.
  bool ReceiveAtLeast(size_t bytes);

  const UniqueFd fd_;
  std::string received_;
  // The bytes of `received_` from `begin_` to `end_` have yet to be parsed.
  size_t begin_ = 0;
  size_t end_ = 0;
  absl::Mutex mutex_;
  // The number of messages that did not fit the socket's buffer, and wait for `writer_`.
  int backlog_ ABSL_GUARDED_BY(mutex_) = 0;
  TaskQueue writer_;
};

// A listening Unix socket. It has a random name in the abstract namespace, so it leaves no file.
class LocalListener {
 public:
  static absl::StatusOr<LocalListener> Open();

  const std::string& address() const { return address_; }
  // Waits for a connection from the same user, and drops those of others. Returns null once the
  // listener is closed.
  std::unique_ptr<LocalSocket> Accept() const;
  // Stops listening, which wakes a waiting Accept. Any thread may call it.
  void Close() const;

 private:
  LocalListener(UniqueFd fd, std::string address)
      : fd_(std::move(fd)), address_(std::move(address)) {}

  UniqueFd fd_;
  std::string address_;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_LOCAL_SOCKET_H_
