// On the wire, a message is its size, as 32 bits in the host's byte order, and then its bytes.
#include "base/net/local_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "absl/time/clock.h"
#include "base/host.h"

namespace shardwell {
namespace {

using Size = uint32_t;
constexpr size_t kMinBufferBytes = 64 << 10;

// Returns a socket that is bound or connected to `address`. On failure the descriptor is invalid,
// and errno is set.
UniqueFd OpenSocket(const std::string& address,
                    int (*bind_or_connect)(int, const sockaddr*, socklen_t)) {
  sockaddr_un name{.sun_family = AF_UNIX};
  const size_t length = address.copy(name.sun_path, sizeof(name.sun_path));
  // A zero in place of the leading '@' puts the name in the abstract namespace.
  name.sun_path[0] = '\0';
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const bool succeeded = bind_or_connect(fd.get(), reinterpret_cast<const sockaddr*>(&name),
                                         offsetof(sockaddr_un, sun_path) + length) == 0;
  return succeeded ? std::move(fd) : UniqueFd(-1);
}

bool IsOwnUser(const UniqueFd& fd) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(fd.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

// Writes `bytes`, and returns those that were not written. Some may be left under MSG_DONTWAIT, or
// after an error.
std::string_view Write(const UniqueFd& fd, std::string_view bytes, int flags) {
  while (!bytes.empty()) {
    const ssize_t sent = send(fd.get(), bytes.data(), bytes.size(), flags | MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) break;
    bytes.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return bytes;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalSocket>> LocalSocket::Connect(const std::string& address) {
  UniqueFd fd = OpenSocket(address, connect);
  if (fd.get() < 0) return absl::UnavailableError(strerror(errno));
  if (!IsOwnUser(fd)) return absl::UnauthenticatedError("it is another user's");
  return std::make_unique<LocalSocket>(std::move(fd));
}

void LocalSocket::Send(const google::protobuf::MessageLite& message) {
  std::string bytes(sizeof(Size), '\0');
  message.AppendToString(&bytes);
  const auto size = static_cast<Size>(bytes.size() - sizeof(Size));
  std::memcpy(bytes.data(), &size, sizeof(size));
  const absl::MutexLock lock(mutex_);
  const std::string_view rest = backlog_ == 0 ? Write(fd_, bytes, MSG_DONTWAIT) : bytes;
  if (rest.empty()) return;
  ++backlog_;
  writer_.Post([this, rest = std::string(rest)] {
    if (!Write(fd_, rest, 0).empty()) Close();
    const absl::MutexLock lock(mutex_);
    --backlog_;
  });
}

bool LocalSocket::ReceiveAtLeast(size_t bytes) {
  if (end_ - begin_ >= bytes) return true;
  std::memmove(received_.data(), received_.data() + begin_, end_ - begin_);
  end_ -= begin_;
  begin_ = 0;
  received_.resize(std::max({received_.size(), bytes, kMinBufferBytes}));
  while (end_ < bytes) {
    // Wait in poll, because a thread that waits in recv is also woken each time that the peer
    // reads.
    pollfd readable{.fd = fd_.get(), .events = POLLIN};
    poll(&readable, 1, -1);
    const ssize_t got = recv(fd_.get(), received_.data() + end_, received_.size() - end_, 0);
    if (got == 0 || (got < 0 && errno != EINTR)) return false;
    end_ += std::max<ssize_t>(got, 0);
  }
  return true;
}

bool LocalSocket::Read(google::protobuf::MessageLite& message, size_t max_bytes) {
  Size size = 0;
  if (!ReceiveAtLeast(sizeof(size))) return false;
  std::memcpy(&size, received_.data() + begin_, sizeof(size));
  begin_ += sizeof(size);
  if (size > max_bytes || !ReceiveAtLeast(size)) return false;
  const std::string_view bytes = std::string_view(received_).substr(begin_, size);
  begin_ += size;
  return message.ParseFromString(bytes);
}

void LocalSocket::Close() { shutdown(fd_.get(), SHUT_RDWR); }

absl::StatusOr<LocalListener> LocalListener::Open() {
  std::string address = "@shardwell-" + RandomId();
  UniqueFd fd = OpenSocket(address, bind);
  if (fd.get() < 0 || listen(fd.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, "cannot listen on a Unix socket");
  }
  return LocalListener(std::move(fd), std::move(address));
}

std::unique_ptr<LocalSocket> LocalListener::Accept() const {
  while (true) {
    UniqueFd fd(accept4(fd_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    // accept4 fails with EINVAL once Close has shut the socket down.
    if (fd.get() < 0 && errno == EINVAL) return nullptr;
    if (fd.get() >= 0 && IsOwnUser(fd)) return std::make_unique<LocalSocket>(std::move(fd));
    // The process may be out of file descriptors, so trying again at once could spin.
    absl::SleepFor(absl::Milliseconds(10));
  }
}

void LocalListener::Close() const { shutdown(fd_.get(), SHUT_RDWR); }

}  // namespace shardwell
