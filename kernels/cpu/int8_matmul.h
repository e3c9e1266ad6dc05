#ifndef SHARDWELL_KERNELS_CPU_INT8_MATMUL_H_
#define SHARDWELL_KERNELS_CPU_INT8_MATMUL_H_

#include <cstdint>
#include <vector>

#include "kernels/cpu/packed_matrix.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/views.h"

namespace shardwell::cpu {

// Working memory, kept from call to call.
struct RoundedRows {
  std::vector<int32_t> pairs;
  std::vector<float> scales;
};

// For a matrix of 8-bit weights. Each run of 512 inputs of a token is rounded to 16-bit integers
// under a scale of its own: a few inputs are thousands of times the rest, which 8 bits would lose.
// A run's sum is exact, and the runs are added in order, so a token's bits depend on it alone.
void Int8MatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool,
                RoundedRows& scratch);

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_INT8_MATMUL_H_
