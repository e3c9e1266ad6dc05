// Streams of protobuf messages between one user's processes on one host. gRPC wakes about five
// threads for each message, and this wakes one.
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

// Whether an address is a LocalListener's, and not HOST:PORT.
inline bool IsLocalAddress(const std::string& address) { return address.starts_with('@'); }

class LocalSocket {
 public:
  static absl::StatusOr<std::unique_ptr<LocalSocket>> Connect(const std::string& address);
  explicit LocalSocket(UniqueFd fd) : fd_(std::move(fd)) {}
  ~LocalSocket() { Close(); }

  // One thread calls it. False once the stream has ended, or has brought what is not a message.
  bool Read(google::protobuf::MessageLite& message, size_t max_bytes);

  // Any thread may call these, and neither blocks.
  void Send(const google::protobuf::MessageLite& message);
  void Close();

 private:
  bool Fill(size_t bytes);

  const UniqueFd fd_;
  std::string received_;
  size_t begin_ = 0;  // Of what is yet to be parsed.
  size_t end_ = 0;
  absl::Mutex mutex_;
  int backlog_ ABSL_GUARDED_BY(mutex_) = 0;  // Messages that did not fit the socket's buffer.
  TaskQueue writer_;
};

// Has a random name in the abstract namespace, so it leaves no file.
class LocalListener {
 public:
  static absl::StatusOr<LocalListener> Open();

  const std::string& address() const { return address_; }
  // Null once it is closed. Other users are hung up on.
  std::unique_ptr<LocalSocket> Accept() const;
  // Any thread may call it.
  void Close() const;

 private:
  LocalListener(UniqueFd fd, std::string address)
      : fd_(std::move(fd)), address_(std::move(address)) {}

  UniqueFd fd_;
  std::string address_;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_LOCAL_SOCKET_H_
