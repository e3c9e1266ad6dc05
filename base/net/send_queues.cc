// Reads the send queue of each socket that /proc/self/fd lists.
#include "base/net/send_queues.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <filesystem>
#include <system_error>

#include "absl/strings/numbers.h"

namespace shardwell {
namespace {

// Returns whether `fd` is a TCP connection from the local port `port`, which has not been reset and
// has sent data that is yet to be acknowledged.
bool AwaitsAcknowledgement(int fd, int port) {
  // An IPv4 address has its port in the same place, and is shorter.
  sockaddr_in6 address{};
  socklen_t address_size = sizeof(address);
  tcp_info info{};
  socklen_t info_size = sizeof(info);
  int queued = 0;
  if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &info_size) != 0 ||
      info.tcpi_state == TCP_CLOSE ||
      getsockname(fd, reinterpret_cast<sockaddr*>(&address), &address_size) != 0 ||
      ntohs(address.sin6_port) != port || ioctl(fd, SIOCOUTQ, &queued) != 0) {
    return false;
  }
  // The queue counts a FIN as a byte, and an idle client that has vanished never acknowledges one.
  const bool has_fin = info.tcpi_state == TCP_FIN_WAIT1 || info.tcpi_state == TCP_CLOSING ||
                       info.tcpi_state == TCP_LAST_ACK;
  return queued > (has_fin ? 1 : 0);
}

}  // namespace

bool HasUnacknowledgedBytes(int port) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    int fd = 0;
    if (absl::SimpleAtoi(entry.path().filename().native(), &fd) &&
        AwaitsAcknowledgement(fd, port)) {
      return true;
    }
  }
  return false;
}

}  // namespace shardwell
