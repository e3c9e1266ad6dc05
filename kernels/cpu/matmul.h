// The CPU's float32 matrix product. rounded_matmul.h has the products that round their inputs.
#ifndef SHARDWELL_KERNELS_CPU_MATMUL_H_
#define SHARDWELL_KERNELS_CPU_MATMUL_H_

#include "kernels/cpu/packed_matrix.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/views.h"

namespace shardwell::cpu {

// Returns the PackedMatrix::width that the kernels for this CPU need.
int PanelWidth();

// Computes out = in * transpose(weights) + bias, for Packing::kSingles. Each output takes one
// multiply-add for each input, in order. It starts from its bias, except that the products of FP8
// weights are summed and scaled in groups. The tiling and the threads decide only where and when
// that happens, so the bits do not depend on them.
void MatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool);

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_MATMUL_H_
