// The arguments and the variants of the kernels for quantised weights.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_QUANTIZED_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_QUANTIZED_PARAMS_H_

#include "kernels/cuda/experts/expert_params.h"
#include "kernels/cuda/gemm/small_gemm_params.h"
#include "kernels/cuda/gemm/strip_layout.h"

namespace shardwell::cuda {

// The part of an Encoding that a kernel is compiled for. It reads the rest from the StripLayout.
struct QuantizedVariant {
  Encoding::Values values;
  bool grouped;
  const char* name;  // In a kernel's name, this comes right after the kName of its params.
};

inline constexpr QuantizedVariant kQuantizedVariants[] = {
    {Encoding::Values::kInt8, false, "/int8"},
    {Encoding::Values::kFp8, false, "/fp8"},
    {Encoding::Values::kInt8, true, "/grouped-int8"},
    {Encoding::Values::kFp8, true, "/grouped-fp8"},
    {Encoding::Values::kInt4, true, "/int4"},
    {Encoding::Values::kFp4, true, "/fp4"},
};

// A quantised matrix, or a stack of them. A kernel may read it before the previous kernel has
// finished, so no kernel may write it.
struct QuantizedWeights {
  const void* strips;       // [expert][strip]
  const void* records;      // [expert][strip][group]
  const float* row_scales;  // [expert][output]
  StripLayout layout;
};

// Describes out = in * transpose(weights) + bias.
struct QuantizedProduct {
  QuantizedWeights weights;
  const void* bias;  // It has the type of `in`, and is null if there is none.
  int outputs;       // This is padded to kRowAlignment, like in.stride.
  View in;
  View out;
};

// The kernel for up to kSmallGemmRows rows, with one thread block for each strip.
struct SmallQuantizedGemmParams {
  static constexpr char kName[] = "small_quantized_gemm";
  QuantizedProduct product;
};

// The kernel for any number of rows. TileMatrix or TileExperts gives its launch.
struct TiledQuantizedGemmParams {
  static constexpr char kName[] = "tiled_quantized_gemm";
  QuantizedProduct product;
  TileGrid grid;
  // Whether `in` has room for a whole tile for each of grid.tiles, as ReorderInputsParams leaves
  // it. Otherwise a tile's rows are at the same place in `in` as in `out`.
  bool in_has_whole_tiles;
};

// Marks a column of padding in an input order.
inline constexpr int32_t kNoInput = -1;

// Copies activations to `out`, with their columns in the order of a matrix's (see
// MatrixSource::input_order). The launch has one thread for each octet of `out`.
struct ReorderInputsParams {
  static constexpr char kName[] = "reorder_inputs";
  const int32_t* orders;  // [expert][column of `out`]
  // For experts, `out` has `tile_rows` rows for each of these tiles. For one matrix this is null,
  // and `out` has the rows of `in`.
  const ExpertTile* tiles;
  int tile_rows;
  View in;
  View out;
};

// Rounds activations to FP8, for a product on the FP8 tensor cores. Each row, or each kScaleBlock
// inputs of it, gets the scale that takes its largest magnitude to kMaxFp8. So a token's values do
// not depend on its batch. The launch has one thread block for each row of `out`.
struct QuantizeRowsParams {
  static constexpr char kName[] = "quantize_rows";
  View in;
  const int32_t* row_tokens;  // As in TileGrid.
  View out;                   // It is in the order of PlaceInQuad, and its padding gets zeros.
  bool by_blocks;
  // The scales are [expert][block of inputs][row of the expert]. Expert e has the rows of `out`
  // from starts[e] up to starts[e + 1]. If `experts` is zero, all rows count as one expert's.
  float* scales;
  int experts;
  const int32_t* starts;
};

// Looks up embeddings, with one thread block for each token.
struct QuantizedEmbedParams {
  static constexpr char kName[] = "quantized_embed";
  QuantizedWeights table;
  // The token ids whose rows this rank holds. Any other token gets zeros.
  Range held;
  const TokenId* tokens;
  View out;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_QUANTIZED_PARAMS_H_
