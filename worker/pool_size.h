#ifndef SHARDWELL_WORKER_POOL_SIZE_H_
#define SHARDWELL_WORKER_POOL_SIZE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "worker/decoder.h"

namespace shardwell {

struct PoolBudget {
  BatchLimits limits;
  int64_t page_bytes = 0;
  int64_t weight_bytes = 0;
  int ranks = 0;
  int64_t given_bytes = 0;  // 0 to work it out.
  float gpu_utilization = 0;
  bool graphs = false;
};

// How many pages a rank's pool gets. On an accelerator it first runs the largest step, so that the
// libraries have taken their memory.
absl::StatusOr<int> PoolPages(const PoolBudget& budget, Backend& backend, Decoder& decoder);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_POOL_SIZE_H_
