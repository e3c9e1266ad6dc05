// Decides how many pages each of a rank's pools gets.
#ifndef SHARDWELL_WORKER_POOL_SIZE_H_
#define SHARDWELL_WORKER_POOL_SIZE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/accelerator.h"
#include "kernels/backend.h"
#include "model/pool_pages.h"
#include "proto/rank.pb.h"
#include "worker/model/decoder.h"

namespace shardwell {

// Returns the needs of each pool that the decoder's cache classes use, on the rank that `sharding`
// describes.
std::vector<PoolNeeds> PoolNeedsOf(const Decoder& decoder, const Backend& backend,
                                   const Sharding& sharding);

struct PoolBudget {
  PoolDemand demand;
  int ranks = 0;            // The size of the group.
  int host_ranks = 1;       // How many ranks of all groups may be sharing the host's memory.
  int64_t given_bytes = 0;  // The value of --kv-cache-memory-bytes, or 0 to work it out.
  float gpu_utilization = 0;
  // How many sets of graphs will be captured. Batches with adapters have a set of their own.
  int graph_sets = 0;
};

// Returns the budget of a rank that has its host to itself. `limits` are those with which the
// decoder has allocated its buffers.
PoolBudget PoolBudgetOf(const rank::Assign& assign, const Decoder& decoder, const Backend& backend,
                        const BatchLimits& limits, bool graphs);

// Runs a step of `tokens` tokens on a GPU rank alone, and measures the device's memory before it
// frees anything. By then the libraries have taken their memory, and every product has had its test
// of batch invariance.
absl::StatusOr<DeviceMemory> MemoryDuringLargestStep(int tokens, Backend& backend,
                                                     Decoder& decoder);

// Returns an allowance for all that a GPU in a group of `ranks` allocates after its pools.
int64_t DeviceBytesAfterPools(const PoolBudget& budget, int ranks);

// Returns what such a GPU keeps free for that, which is nothing if the user has sized its pools.
int64_t ReservedDeviceBytes(const PoolBudget& budget, int ranks);

// Returns the number of pages for each pool. On a GPU, `device` is from MemoryDuringLargestStep.
absl::StatusOr<std::vector<int>> ChoosePoolSizes(const PoolBudget& budget, int64_t weight_bytes,
                                                 const std::optional<DeviceMemory>& device);

// Fills in how much memory a rank of `assign` may take on `backend`.
absl::Status DescribeMemory(const rank::Assign& assign, Backend& backend, rank::Prepared& prepared);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_POOL_SIZE_H_
