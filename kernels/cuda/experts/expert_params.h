// The arguments of the mixture-of-experts kernels, and the tiling that the tiled GEMM kernels use
// both for experts and for single matrices.
#ifndef SHARDWELL_KERNELS_CUDA_EXPERTS_EXPERT_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_EXPERTS_EXPERT_PARAMS_H_

#include <algorithm>

#include "kernels/cuda/runtime/library_calls.h"
#include "kernels/cuda/runtime/params.h"
#include "model/mlp.h"

namespace shardwell::cuda {

// These return the rows and the outputs of a GEMM tile. Tiles are *short* where reading the weights
// limits the speed, and *tall* where arithmetic does. Both give a row the same bits.
constexpr int ExpertTileRows(bool tall) { return tall ? 128 : kMinExpertTileRows; }
constexpr int ExpertTileOutputs(bool tall) { return tall ? 128 : 64; }

// Returns whether the experts have enough rows, on average, for tall tiles.
constexpr bool UsesTallTiles(const Routes& routes) {
  constexpr int kMinRowsPerExpert = 24;
  return routes.rows() >= kMinRowsPerExpert * routes.experts;
}

// Returns the most tiles of rows that any choice of experts can give for a batch of this size.
constexpr int MaxExpertTiles(const Routes& routes) {
  const int rows = routes.rows();
  const int used = rows < routes.experts ? rows : routes.experts;
  return used + (rows - used) / ExpertTileRows(UsesTallTiles(routes));
}

// Fills in routes.choices and routes.weights from the router's logits, with one warp for each
// token.
struct ChooseExpertsParams {
  static constexpr char kName[] = "choose_experts";
  Routing routing;
  const float* bias;
  View logits;
  Routes routes;
};

// Gives each choice a row so that an expert's rows are consecutive, and fills in
// routes.choice_rows, routes.row_tokens and routes.starts. It also writes MaxExpertTiles tiles, for
// the experts in routes.held. Those at the end may be empty. The launch has one thread block. In
// the variant "/stable", an expert's rows are in the order of their tokens.
struct SortRoutesParams {
  static constexpr char kName[] = "sort_routes";
  Routes routes;
};

// Says which tile each thread block of a tiled GEMM takes. There is a thread block for each
// ExpertTileOutputs outputs of each tile of rows.
struct TileGrid {
  // The experts' tiles of rows. It is null for a single matrix, whose rows are cut at every
  // multiple of ExpertTileRows.
  const ExpertTile* tiles;
  // This many consecutive thread blocks take different tiles of rows and the same weights, which
  // they thus find in the L2 cache. The grid's number of row tiles is a multiple of it.
  int band;
  // If this is not null, row r of the output is the product of row row_tokens[r] of the input.
  const int32_t* row_tokens = nullptr;
};

// The kernel variant, the number of thread blocks and the grid for one tiled GEMM.
struct TiledLaunch {
  bool tall;
  int blocks;
  TileGrid grid;
};

// Returns the launch that multiplies `rows` rows by one matrix.
constexpr TiledLaunch TileMatrix(int rows, int outputs) {
  // Eight tall tiles of 4,096 inputs are 8 MiB, which an L2 cache holds beside the weights.
  constexpr int kMaxBand = 8;
  // With fewer rows, half of a tall tile's warps would have none.
  const bool tall = rows > ExpertTileRows(/*tall=*/true) / 2;
  const int tiles = CeilDiv(rows, ExpertTileRows(tall));
  const int band = std::clamp(tiles, 1, kMaxBand);
  return {tall, RoundUp(tiles, band) * CeilDiv(outputs, ExpertTileOutputs(tall)), {nullptr, band}};
}

// Returns the launch that multiplies each expert's rows by that expert's matrix.
constexpr TiledLaunch TileExperts(const Routes& routes, int outputs) {
  const bool tall = UsesTallTiles(routes);
  return {
      tall, MaxExpertTiles(routes) * CeilDiv(outputs, ExpertTileOutputs(tall)), {routes.tiles, 1}};
}

// Computes out = in * transpose(weights) + bias. TileMatrix or TileExperts gives the launch.
struct TiledGemmParams {
  static constexpr char kName[] = "tiled_gemm";
  const void* weights;  // [expert][output][input]
  // The bias has the weights' type. It is null if there is none, and always for experts.
  const void* bias;
  int outputs;  // This is padded to kRowAlignment, like in.stride.
  TileGrid grid;
  View in;
  View out;
  // If this is set, the weights have the gates of out.cols units and then their ups, and `out` gets
  // the gated activations. There must be no bias.
  bool gates = false;
  Gating gating;
};

// Fills in the arrays of a grouped GEMM, with a group and a thread for each expert of routes.held.
struct DescribeGroupsParams {
  static constexpr char kName[] = "describe_groups";
  Routes routes;
  View in;              // Its stride is the number of inputs.
  const void* weights;  // [expert][output][input], with the type of `in`.
  int outputs;
  View out;
  // These two are null unless `in` is FP8.
  const float* in_scales;      // [expert][block of inputs][row of the expert]
  const float* weight_scales;  // [expert][block of inputs][block of outputs]
  GroupArrays arrays;
};

// Scales and shifts the experts' rows, with one thread for each octet of `rows`.
struct AdjustExpertsParams {
  static constexpr char kName[] = "adjust_experts";
  ExpertTerms terms;
  Routes routes;
  View rows;
};

// Sums each token's rows of the experts' results, times their routing weights. The launch has one
// thread for each octet of `out`.
struct SumExpertsParams {
  static constexpr char kName[] = "sum_experts";
  View rows;
  Routes routes;
  bool accumulate;  // Whether the sum is added to `out` instead of replacing it.
  View out;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_EXPERTS_EXPERT_PARAMS_H_
