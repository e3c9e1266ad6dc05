#ifndef SHARDWELL_KERNELS_CPU_SHARED_MEMORY_EXCHANGE_H_
#define SHARDWELL_KERNELS_CPU_SHARED_MEMORY_EXCHANGE_H_

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/cpu/host_collective.h"

namespace shardwell {

struct ExchangeOptions {
  std::string group_id;  // Never used for another group, and safe in a file name.
  int rank = 0;
  int size = 0;
  std::chrono::milliseconds timeout = std::chrono::minutes(2);  // For each wait.
};

// Between processes that share /dev/shm. Returns without waiting for the others. The name there is
// removed by the first round, so a crash leaves nothing behind.
absl::StatusOr<std::unique_ptr<Exchange>> OpenSharedMemoryExchange(const ExchangeOptions& options);

// Equal for two processes if, and only if, they share /dev/shm.
std::string SharedMemoryDomain();

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CPU_SHARED_MEMORY_EXCHANGE_H_
