// What this process may use of its host, and how the host is named.
#ifndef SHARDWELL_BASE_HOST_H_
#define SHARDWELL_BASE_HOST_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace shardwell {

// Physical cores within the affinity mask and the cgroup's quota; at least 1. A second thread on a
// core adds nothing to kernels that are bound by its vector units or by memory.
int UsableCores();

// Physical memory, or the cgroup's limit if that is lower.
uint64_t UsableMemoryBytes();

std::string HostName();

// New each time the kernel starts, and the same in all of its containers.
std::string BootId();

// The linker's hash of this executable, in hex; empty if it has none.
std::string BuildId();

// Whether an address or name to listen on can be reached from this host alone.
bool IsLoopback(const std::string& host);

// HOST:PORT, with an IPv6 address in brackets.
std::string JoinHostPort(std::string_view host, int port);

// 32 random hex digits.
std::string RandomId();

}  // namespace shardwell

#endif  // SHARDWELL_BASE_HOST_H_
