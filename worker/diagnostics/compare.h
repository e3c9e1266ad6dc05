// What the parts of the self-check share: made-up inputs, and comparing results.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_COMPARE_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_COMPARE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/host_matrix.h"

namespace shardwell {

// Values from -1 to 1 that depend only on the seed. Both 16-bit types hold them exactly, so a GPU
// and the reference backend get the very same inputs.
HostMatrix RandomMatrix(int rows, int cols, uint64_t seed);

// Each value may be off by `tolerance` times the sum of its size and its row's root mean square.
// `actual` may have fewer rows. A value that is expected to be NaN, or too large for float16, may
// be anything: a checkpoint can have such weights. A difference is DATA_LOSS.
absl::Status RequireNear(const HostMatrix& actual, const HostMatrix& expected, float tolerance);

absl::Status RequireSameBits(const HostMatrix& actual, const HostMatrix& expected);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_COMPARE_H_
