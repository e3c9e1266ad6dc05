#ifndef SHARDWELL_KERNELS_CPU_MATMUL_H_
#define SHARDWELL_KERNELS_CPU_MATMUL_H_

#include "kernels/cpu/packed_matrix.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/views.h"

namespace shardwell::cpu {

// The PackedMatrix::width that this CPU's kernels need.
int PanelWidth();

// Each output starts from its bias and takes one multiply-add per input, in order. Tiles, blocks
// and threads only choose who does that and when, so the bits do not depend on them.
void MatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool);

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_MATMUL_H_
