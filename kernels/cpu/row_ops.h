// Vector operations on one token's row.
#ifndef SHARDWELL_KERNELS_CPU_ROW_OPS_H_
#define SHARDWELL_KERNELS_CPU_ROW_OPS_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/backend.h"
#include "kernels/cpu/paged_kv.h"

namespace shardwell::cpu {

// The instruction set that dispatch chose, such as "AVX2".
std::string_view InstructionSet();

// out = a + b. `out` may be either of them.
void AddRows(const float* a, const float* b, int size, float* out);

// sum += row * weight.
void AddScaledRow(const float* row, float weight, int size, float* sum);

// Backend's operations of these names. `delta` may be null.
void AddAndNormRow(const float* delta, const NormStep& step, int size, float* residual, float* out);
void GateRow(Activation activation, const float* gate_up, int size, float* out);
void CapRow(float cap, int size, float* logits);

// Backend::RotateAndStore for the token at `position`. With null `pages` it stores nothing.
void RotateAndStoreRow(const AttentionLayer& layer, const PagedKv& pool, const uint32_t* pages,
                       int position, const float* angles, float* qkv);

bool AllFinite(std::span<const float> values);
float HighestOf(std::span<const float> values);

// out = exp((values - highest) * scale), or 0 where that is under 1e-26. Returns the sum.
float ExponentiateRow(std::span<const float> values, float highest, float scale, float* out);

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_ROW_OPS_H_
