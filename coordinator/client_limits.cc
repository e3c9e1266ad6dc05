// The shares behind ChooseClientLimits. docs/operations.md gives the same.
#include "coordinator/client_limits.h"

#include <algorithm>
#include <cstdint>

#include "base/host.h"
#include "base/status.h"
#include "base/units.h"

namespace shardwell {
namespace {

// With less, a request of the largest size could not even be uploaded.
constexpr uint64_t kMinRequestMemory = 32 << 20;

// The descriptors that are kept for the process's own files, and for each worker's stream and
// pipes.
constexpr uint64_t kOwnDescriptors = 128;
constexpr uint64_t kDescriptorsPerWorker = 4;
// A connection's own buffers are not charged to the memory for requests, so their number follows
// its size: beyond the first kAlwaysAllowedConnections, one for each kRequestMemoryPerConnection
// bytes.
constexpr uint64_t kAlwaysAllowedConnections = 2048;
constexpr uint64_t kRequestMemoryPerConnection = 64 << 10;

absl::StatusOr<uint64_t> ChooseRequestMemory(const CoordinatorOptions& options) {
  const uint64_t available = std::min(UsableMemoryBytes(), ProcessMemoryLimit());
  if (const std::optional<uint64_t> given = options.max_request_memory) {
    if (*given >= kMinRequestMemory && *given <= available) return *given;
    return Invalid("--max-request-memory must be from ", FormatBytes(kMinRequestMemory),
                   " to the memory that this process may use, which is ", FormatBytes(available));
  }
  // The workers of `serve` share the host's memory with it, though each has process limits of its
  // own.
  const uint64_t of_host = UsableMemoryBytes() / (options.local_workers ? 8 : 4);
  return std::max(std::min(of_host, available / 4), kMinRequestMemory);
}

}  // namespace

absl::StatusOr<ClientLimits> ChooseClientLimits(const CoordinatorOptions& options) {
  ASSIGN_OR_RETURN(const uint64_t memory, ChooseRequestMemory(options));
  const uint64_t descriptors = OpenFileLimit();
  const uint64_t kept = std::min(kOwnDescriptors + kDescriptorsPerWorker * options.workers(),
                                 descriptors - descriptors / 4);
  const uint64_t connections = std::min(
      descriptors - kept, kAlwaysAllowedConnections + memory / kRequestMemoryPerConnection);
  // One gRPC connection carries many requests, so gRPC needs fewer.
  const uint64_t for_grpc = connections / 4;
  return ClientLimits{.request_memory = memory,
                      .http_connections = connections - for_grpc,
                      .grpc_connections = static_cast<int>(for_grpc)};
}

}  // namespace shardwell
