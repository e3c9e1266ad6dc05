// Decides how many pages each of a rank's pools gets.
#ifndef SHARDWELL_WORKER_POOL_SIZE_H_
#define SHARDWELL_WORKER_POOL_SIZE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "model/retention.h"
#include "worker/model/decoder.h"

namespace shardwell {

// What one pool needs of memory.
struct PoolNeeds {
  Retention retention = Retention::kWholePrefix;
  int window = 0;          // Under Retention::kLastWindow, how many tokens a row of a plan reads.
  int64_t page_bytes = 0;  // The bytes of a page in all of the pool's cache classes together.
};

// Returns the needs of each pool that the decoder's cache classes use.
std::vector<PoolNeeds> PoolNeedsOf(const Decoder& decoder, const Backend& backend);

struct PoolBudget {
  std::vector<PoolNeeds> pools;
  BatchLimits limits;
  int ranks = 0;            // The size of the group.
  int host_ranks = 1;       // How many ranks of all groups may be sharing the host's memory.
  int64_t given_bytes = 0;  // The value of --kv-cache-memory-bytes, or 0 to work it out.
  float gpu_utilization = 0;
  bool graphs = false;  // Whether graphs will be captured, which takes memory too.
};

// Returns the number of pages for each pool. On a GPU it first runs the largest step, so that the
// libraries have taken their memory, and every product has had its test of batch invariance.
absl::StatusOr<std::vector<int>> ChoosePoolSizes(const PoolBudget& budget, Backend& backend,
                                                 Decoder& decoder);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_POOL_SIZE_H_
