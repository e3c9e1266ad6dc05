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

// Returns whether `fd` is a TCP connection from the local port `port` that has not been reset.
bool IsLiveConnection(int fd, int port) {
  // An IPv4 address has its port in the same place, and is shorter.
  sockaddr_in6 address{};
  socklen_t address_size = sizeof(address);
  tcp_info info{};
  socklen_t info_size = sizeof(info);
  return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &info_size) == 0 &&
         info.tcpi_state != TCP_CLOSE &&
         getsockname(fd, reinterpret_cast<sockaddr*>(&address), &address_size) == 0 &&
         ntohs(address.sin6_port) == port;
}

}  // namespace

bool HasUnacknowledgedBytes(int port) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    int fd = 0;
    int queued = 0;
    if (absl::SimpleAtoi(entry.path().filename().native(), &fd) && IsLiveConnection(fd, port) &&
        ioctl(fd, SIOCOUTQ, &queued) == 0 && queued > 0) {
      return true;
    }
  }
  return false;
}

}  // namespace shardwell
