#ifndef SHARDWELL_WORKER_POOL_SIZE_H_
#define SHARDWELL_WORKER_POOL_SIZE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "worker/model/decoder.h"

namespace shardwell {

struct PoolBudget {
  BatchLimits limits;
  int64_t page_bytes = 0;  // With the head's.
  int64_t window_page_bytes = 0;
  int window = 0;
  int64_t weight_bytes = 0;
  int ranks = 0;
  int host_ranks = 1;       // That may be sharing host memory, from all groups.
  int64_t given_bytes = 0;  // 0 to work it out.
  float gpu_utilization = 0;
  bool graphs = false;

  int64_t both_pages() const { return page_bytes + window_page_bytes; }
};

struct PoolSizes {
  int pages = 0;
  int window_pages = 0;
};

// How many pages a rank's pools get. On an accelerator it first runs the largest step, so that the
// libraries have taken their memory, and every product has had its bit test.
absl::StatusOr<PoolSizes> PoolPages(const PoolBudget& budget, Backend& backend, Decoder& decoder);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_POOL_SIZE_H_
