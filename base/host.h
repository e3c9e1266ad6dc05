// Finds what resources this process may use, and identifies its host and its build.
#ifndef SHARDWELL_BASE_HOST_H_
#define SHARDWELL_BASE_HOST_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace shardwell {

// Returns the number of physical cores within the affinity mask and the cgroup's quota, and at
// least 1. Hyperthreads are not counted, because they add nothing to kernels that are bound by a
// core's vector units or by memory.
int UsableCores();

// Returns the size of physical memory, or the cgroup's limit if that is lower.
uint64_t UsableMemoryBytes();

// Returns the lower of this process's limits on its data and on its address space, which `ulimit
// -d` and `ulimit -v` set. Without either, it returns the largest uint64_t.
uint64_t ProcessMemoryLimit();

// Returns how many file descriptors this process may have open.
uint64_t OpenFileLimit();

std::string HostName();

// Returns an id that changes each time the kernel boots, and that all of its containers share.
std::string BootId();

// Returns the linker's hash of this executable in hex, or an empty string if it has none.
std::string BuildId();

// Returns whether `host` is a loopback address or "localhost". No name is resolved.
bool IsLoopback(const std::string& host);

// Returns HOST:PORT, with an IPv6 address in brackets.
std::string JoinHostPort(std::string_view host, int port);

// Returns 32 random hex digits.
std::string RandomId();

}  // namespace shardwell

#endif  // SHARDWELL_BASE_HOST_H_
