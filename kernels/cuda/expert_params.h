// The arguments of the kernels for experts.
#ifndef SHARDWELL_KERNELS_CUDA_EXPERT_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_EXPERT_PARAMS_H_

#include "base/mlp.h"
#include "kernels/cuda/params.h"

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

// A block for each ExpertTileOutputs outputs of each tile.
struct ExpertGemmParams {
  static constexpr char kName[] = "expert_gemm";
  const void* weights;  // [expert][output][input]
  int outputs;          // Padded, like in.stride.
  const ExpertTile* tiles;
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

#endif  // SHARDWELL_KERNELS_CUDA_EXPERT_PARAMS_H_
