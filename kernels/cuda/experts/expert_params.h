// The arguments of the kernels for experts, and of the products that go in tiles.
#ifndef SHARDWELL_KERNELS_CUDA_EXPERTS_EXPERT_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_EXPERTS_EXPERT_PARAMS_H_

#include <algorithm>

#include "kernels/cuda/runtime/params.h"
#include "model/mlp.h"

namespace shardwell::cuda {

// A product takes an expert's rows in tiles: short ones where the weights' bytes bound it, and tall
// ones where arithmetic does. Both give a row the same bits.
constexpr int ExpertTileRows(bool tall) { return tall ? 128 : kMinExpertTileRows; }
constexpr int ExpertTileOutputs(bool tall) { return tall ? 128 : 64; }

constexpr bool UsesTallTiles(const Routes& routes) { return routes.rows() >= 24 * routes.experts; }

// The most that any choice of experts gives.
constexpr int MaxExpertTiles(const Routes& routes) {
  const int rows = routes.rows();
  const int used = rows < routes.experts ? rows : routes.experts;
  return used + (rows - used) / ExpertTileRows(UsesTallTiles(routes));
}

// A warp for each token.
struct ChooseExpertsParams {
  static constexpr char kName[] = "choose_experts";
  Routing routing;
  const float* bias;
  View logits;
  Routes routes;
};

// One block. It also lists MaxExpertTiles tiles, the last of which may be empty.
struct SortRoutesParams {
  static constexpr char kName[] = "sort_routes";
  Routes routes;
};

// Which tile each block of a product takes. There is a block for each ExpertTileOutputs outputs of
// each tile of rows.
struct TileGrid {
  const ExpertTile* tiles;  // Null for one matrix, whose rows are cut at every ExpertTileRows.
  // This many tiles take each run of weights in neighbouring blocks, and so find it in the L2
  // cache. The grid holds a multiple of it.
  int band;
};

struct TiledLaunch {
  bool tall;
  int blocks;
  TileGrid grid;
};

// For `rows` rows by one matrix.
constexpr TiledLaunch TileMatrix(int rows, int outputs) {
  // Eight tall tiles of 4,096 inputs are 8 MiB, which an L2 cache holds beside the weights.
  constexpr int kMaxBand = 8;
  // With fewer rows, half of a tall tile's warps would have none.
  const bool tall = rows > ExpertTileRows(/*tall=*/true) / 2;
  const int tiles = CeilDiv(rows, ExpertTileRows(tall));
  const int band = std::clamp(tiles, 1, kMaxBand);
  return {tall, RoundUp(tiles, band) * CeilDiv(outputs, ExpertTileOutputs(tall)), {nullptr, band}};
}

constexpr TiledLaunch TileExperts(const Routes& routes, int outputs) {
  const bool tall = UsesTallTiles(routes);
  return {
      tall, MaxExpertTiles(routes) * CeilDiv(outputs, ExpertTileOutputs(tall)), {routes.tiles, 1}};
}

// out = in * transpose(weights) + bias.
struct TiledGemmParams {
  static constexpr char kName[] = "tiled_gemm";
  const void* weights;  // [expert][output][input]
  const void* bias;     // Of the weights' type; null for none, and for experts.
  int outputs;          // Padded, like in.stride.
  TileGrid grid;
  View in;
  View out;
};

// A thread for each octet of `out`.
struct SumExpertsParams {
  static constexpr char kName[] = "sum_experts";
  View rows;
  Routes routes;
  bool adds;
  View out;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_EXPERTS_EXPERT_PARAMS_H_
