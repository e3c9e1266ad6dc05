// The kernels of LoRA, with which each token of a batch may have another adapter. An adapter adds a
// product of low rank to that of a matrix of the model:
//
//   out[t] += scale * B * (A * in[t])
//
// As in Punica and vLLM, the product with A is called *shrink*, and that with B *expand*. What a
// token gets depends on its inputs and its adapter's weights alone. It does not depend on the slot
// that holds those, on LoraLayout::max_rank, or on which other outputs the matrix has.
#ifndef SHARDWELL_KERNELS_LORA_H_
#define SHARDWELL_KERNELS_LORA_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/lora_tiles.h"
#include "kernels/views.h"

namespace shardwell {

// The columns of a product that have one A and one B. A matrix that fuses `q_proj`, `k_proj` and
// `v_proj` has three parts with the same inputs, and Backend::MatMulHeads has a part for each head.
// On an accelerator, `inputs` must begin at a multiple of 8, and end at one or at the view's end.
struct LoraPart {
  Range inputs;
  Range outputs;
};

// The room that a backend keeps for adapters.
struct LoraLayout {
  int slots = 0;
  int max_rank = 0;
  // The parts of all matrices. Those of one matrix are neighbours, and have no output in common.
  std::vector<LoraPart> parts;
  std::vector<Range> matrices;  // Each matrix's indexes in `parts`.
};

// One adapter's weights for one part, in host memory.
struct LoraWeights {
  int rank = 0;  // This is 0 if the adapter leaves the part alone.
  float scale = 1;
  DType dtype = DType::kF32;
  std::vector<std::byte> a;  // It is [rank][input].
  std::vector<std::byte> b;  // It is [rank][output], which is the transpose of B.
};

// The methods are operations of the backend that made the object, and follow its rules.
class LoraKernels {
 public:
  virtual ~LoraKernels() = default;

  // Replaces the adapter in a slot. `weights` has an entry for each of the layout's parts. An
  // accelerator rounds them to the type of its activations. At first a slot changes no part.
  virtual absl::Status Load(int slot, std::span<const LoraWeights> weights) = 0;

  // Sets each token's slot, or kNoAdapter, for the calls that follow. Further rows of their views
  // have no adapter. Call it outside any graph capture, and also before a graph is replayed.
  virtual void Plan(std::span<const int32_t> token_slots) = 0;

  // Multiplies each token's inputs by its A, and keeps the results until the next call.
  virtual void Shrink(int matrix, View in) = 0;
  // Multiplies those results by B and the scale, and adds them to `out`, which has activations or
  // float32. It leaves the rows of the base model, and the outputs of unchanged parts, alone.
  virtual void Expand(int matrix, View out) = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_LORA_H_
