// The one vector kernel of LoRA on the CPU, which computes both of its products.
#ifndef SHARDWELL_KERNELS_CPU_LORA_TILE_H_
#define SHARDWELL_KERNELS_CPU_LORA_TILE_H_

#include <cstddef>
#include <span>

#include "base/dtype.h"

namespace shardwell::cpu {

// The number of outputs in a panel. It is the most common rank, and a cache line of float32.
inline constexpr int kLoraPanelWidth = 16;

// A small matrix as [panel][input][kLoraPanelWidth], so that a product reads it as one stream. Its
// last panel is padded with zeros.
struct LoraPanels {
  const std::byte* data = nullptr;
  DType dtype = DType::kF32;
  int inputs = 0;
  int outputs = 0;
};

// Computes out[i] += scale * in[i] * transpose(weights) for each row i. Each sum is taken in the
// order of the inputs, so its bits do not depend on the other rows or outputs.
void AddLoraProducts(std::span<const float* const> in, const LoraPanels& weights, float scale,
                     std::span<float* const> out);

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_LORA_TILE_H_
