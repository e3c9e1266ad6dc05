// An Exchange between ranks on one host, through a file in /dev/shm.
#ifndef SHARDWELL_KERNELS_CPU_SHARED_MEMORY_EXCHANGE_H_
#define SHARDWELL_KERNELS_CPU_SHARED_MEMORY_EXCHANGE_H_

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/cpu/host_collective.h"

namespace shardwell {

struct ExchangeOptions {
  // Names the collective. It must never be used for another one, and must be valid in a file name.
  std::string group_id;
  int rank = 0;
  // The number of ranks in the group.
  int size = 0;
  // The longest that a rank waits for another in one round.
  std::chrono::milliseconds timeout = std::chrono::minutes(2);
};

// Opens this rank's end of an exchange among processes that share /dev/shm, and returns without
// waiting for the other ranks. The first round unlinks the file, so a later crash leaves nothing
// behind.
absl::StatusOr<std::unique_ptr<Exchange>> OpenSharedMemoryExchange(const ExchangeOptions& options);

// Returns a string that is equal in two processes if, and only if, they share /dev/shm and run as
// the same user.
std::string SharedMemoryDomain();

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CPU_SHARED_MEMORY_EXCHANGE_H_
