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

void NormRow(const float* in, const float* weight, float epsilon, int size, float* out);

void GatedSiluRow(const float* gate, const float* up, int size, float* out);

// Backend::RotateAndStore for the token at `position`.
void RotateAndStoreRow(const AttentionLayer& layer, const PagedKv& pool, const uint32_t* pages,
                       int position, const float* angles, float* qkv);

bool AllFinite(std::span<const float> values);
float HighestOf(std::span<const float> values);

// out = exp((values - highest) * scale), or 0 where that is under 1e-26. Returns the sum.
float ExponentiateRow(std::span<const float> values, float highest, float scale, float* out);

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_ROW_OPS_H_
