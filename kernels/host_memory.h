#ifndef SHARDWELL_KERNELS_HOST_MEMORY_H_
#define SHARDWELL_KERNELS_HOST_MEMORY_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace shardwell {

// Zeroed, aligned to a cache line or better, and resident only once it is touched.
absl::StatusOr<Buffer> AllocateHost(size_t bytes);

// The same, on huge pages where the kernel grants them: streaming through 4 KiB pages spends much
// of its time on TLB misses.
absl::StatusOr<Buffer> AllocateHugeHost(size_t bytes);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_HOST_MEMORY_H_
