// Helpers that the parts of the self-check share, to make random inputs and to compare results.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_COMPARE_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_COMPARE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/host_matrix.h"

namespace shardwell {

// Returns values from -1 to 1 that depend only on the seed. Both 16-bit types hold them exactly, so
// a GPU and the reference backend get identical inputs.
HostMatrix RandomMatrix(int rows, int cols, uint64_t seed);

// Works likewise, but the values also stay exact when they are rounded to FP8 with a scale for each
// row, or for each 128 values. Those scales vary.
HostMatrix RandomFp8Matrix(int rows, int cols, uint64_t seed);

// Returns DATA_LOSS if a value differs from the expected one by more than `tolerance` times the sum
// of that value's magnitude and its row's root mean square. `actual` may have fewer rows. A value
// that is expected to be NaN, or too large for float16, may be anything, since a checkpoint can
// have such weights.
absl::Status RequireNear(const HostMatrix& actual, const HostMatrix& expected, float tolerance);

// Returns DATA_LOSS unless the matrices are equal bit for bit.
absl::Status RequireSameBits(const HostMatrix& actual, const HostMatrix& expected);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_COMPARE_H_
