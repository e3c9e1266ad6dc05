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

// HOST:PORT, with an IPv6 address in brackets.
std::string JoinHostPort(std::string_view host, int port);

// 32 random hex digits.
std::string RandomId();

}  // namespace shardwell

#endif  // SHARDWELL_BASE_HOST_H_
