// Matrix products that round their inputs to 16 or 8 bits, so that one instruction multiplies two
// or four of them. As in MatMul, a token's result depends only on that token's inputs.
#ifndef SHARDWELL_KERNELS_CPU_ROUNDED_MATMUL_H_
#define SHARDWELL_KERNELS_CPU_ROUNDED_MATMUL_H_

#include <cstdint>
#include <vector>

#include "kernels/cpu/packed_matrix.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/views.h"

namespace shardwell::cpu {

// Scratch memory for the rounded inputs and their scales, which the caller keeps between calls.
struct RoundedInputs {
  std::vector<int32_t> words;
  std::vector<float> scales;
};

// Multiplies by weights in Packing::kIntegerPairs. Each run of 512 inputs of a token is quantized
// to 16-bit integers with its own scale. Eight bits would not do, since a few inputs are thousands
// of times larger than the rest. A group's sum is exact, and the groups are added in order.
void IntegerMatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool,
                   RoundedInputs& scratch);

// Multiplies by weights in Packing::kBf16Pairs, which requires HasFastBf16(). The inputs are
// rounded to bfloat16, and the products are summed in float32.
void Bf16MatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool,
                RoundedInputs& scratch);

// Multiplies by 4-bit weights in Packing::kByteQuads, which requires HasByteProducts(). Each block
// of 32 inputs of a token is quantized to 8-bit integers with its own scale, so a large input costs
// only its neighbours their precision. Weights in groups of 16 take blocks of 16.
void ByteMatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool,
                RoundedInputs& scratch);

// Returns true if this CPU's widest instruction set is AVX2, or is AVX-512 with VNNI, as on Ice
// Lake, Zen 4 and later.
bool HasByteProducts();

// Returns true on AMD's Zen 4 and later, where bfloat16 doubles the rate of multiply-adds.
bool HasFastBf16();

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_ROUNDED_MATMUL_H_
