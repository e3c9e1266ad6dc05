// The arguments of the kernels in lora_kernels.cc, and how adapters lie in the device's memory.
// kernels/lora.h has the arithmetic.
#ifndef SHARDWELL_KERNELS_CUDA_LORA_LORA_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_LORA_LORA_PARAMS_H_

#include <cstdint>

#include "kernels/lora_tiles.h"
#include "kernels/views.h"

namespace shardwell::cuda {

// A rank is padded with zeros to whole *rank tiles* of this size, which is one side of an Mma.
inline constexpr int kLoraRankTile = 16;
// A part's inputs are cut into *splits* of this many, and each has a thread block. A decode step
// has few tiles, and would otherwise leave most multiprocessors idle.
inline constexpr int kLoraSplitInputs = 1024;
// A part's outputs are cut into *strips* of this many, and each has a thread block.
inline constexpr int kLoraStripOutputs = 512;
// A's inputs and B's outputs are padded with zeros to a multiple of this.
inline constexpr int kLoraPadding = 64;

// One split or one strip of a part.
struct LoraPiece {
  int part;     // The part's index in the layout.
  int column;   // The piece's first column in the view.
  int columns;  // The number of its columns.
  // The index of its first weight within a slot. A is [rank][padded input], and B is [rank
  // tile][padded output][kLoraRankTile].
  int64_t weights;
  int padded_size;  // That is of all the part's inputs, or of all its outputs.
  // The indexes of a split's sums, or of all the sums of a strip's part, among a token's.
  Range sums;
};

// What one slot's adapter does to one part.
struct LoraScale {
  int rank_tiles;  // This is 0 if it does nothing.
  float scale;
};

// What both kernels read. They read the weights and the three tables before the previous kernel has
// finished, so it must not write them.
struct LoraOperands {
  const LoraTile* tiles;  // Those that a batch does not need have no rows.
  const LoraPiece* pieces;
  int piece_count;
  const LoraScale* scales;  // They are [part][slot].
  int slots;
  const void* weights;
  int64_t slot_weights;  // The number of weights in a slot.
  // Each split's products with A, as [token][sum][rank tile][kLoraRankTile].
  float* sums;
  int token_sums;
  int rank_tiles;  // The most that an adapter has.
};

// Implements LoraKernels::Shrink. The launch has a thread block for each tile, split and rank tile.
struct LoraShrinkParams {
  static constexpr char kName[] = "lora_shrink";
  LoraOperands operands;
  View in;
};

// Implements LoraKernels::Expand. The launch has a thread block for each tile and strip. The
// variant "/chunks" needs an `out` of activations, in which every strip is whole, aligned chunks.
struct LoraExpandParams {
  static constexpr char kName[] = "lora_expand";
  LoraOperands operands;
  View out;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_LORA_LORA_PARAMS_H_
