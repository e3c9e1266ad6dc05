// Products that round their inputs to 16 bits, and take two in one instruction. As in MatMul, a
// token's bits depend on it alone.
#ifndef SHARDWELL_KERNELS_CPU_PAIRED_MATMUL_H_
#define SHARDWELL_KERNELS_CPU_PAIRED_MATMUL_H_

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

// For Packing::kInt8Pairs. Each run of 512 inputs of a token is rounded to 16-bit integers under a
// scale of its own: a few inputs are thousands of times the rest, which 8 bits would lose. A run's
// sum is exact, and the runs are added in order.
void Int8MatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool,
                RoundedRows& scratch);

// For Packing::kBf16Pairs, if HasFastBf16(). Inputs are rounded to bfloat16, and summed in float32.
void Bf16MatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool,
                RoundedRows& scratch);

// True on AMD's Zen 4 and later, where it doubles the rate of multiply-adds.
bool HasFastBf16();

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_PAIRED_MATMUL_H_
