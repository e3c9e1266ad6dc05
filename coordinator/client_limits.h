// Divides the coordinator's memory and file descriptors between its clients and its own needs.
#ifndef SHARDWELL_COORDINATOR_CLIENT_LIMITS_H_
#define SHARDWELL_COORDINATOR_CLIENT_LIMITS_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "coordinator/options.h"

namespace shardwell {

// What all clients together may take.
struct ClientLimits {
  size_t request_memory = 0;
  size_t http_connections = 0;
  int grpc_connections = 0;
};

// Returns the limits that follow from --max-request-memory, and from those of this process and its
// cgroup. An error names the flag.
absl::StatusOr<ClientLimits> ChooseClientLimits(const CoordinatorOptions& options);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLIENT_LIMITS_H_
