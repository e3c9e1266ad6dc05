#ifndef SHARDWELL_KERNELS_CUDA_GEMM_TILES_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_TILES_H_

#include "kernels/cuda/experts/expert_params.h"
#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {

struct BlockTile {
  ExpertTile tile;  // It has no rows, or fewer than none, if the block has nothing to do.
  int first_output;
};

// This block's part of a product of `rows` by `outputs`, in tiles of `tile_rows` by `tile_outputs`.
DEVICE BlockTile TileOfBlock(const TileGrid& grid, int rows, int tile_rows, int outputs,
                             int tile_outputs) {
  const int across = CeilDiv(outputs, tile_outputs);
  const int index = BlockIndex() / grid.band / across * grid.band + BlockIndex() % grid.band;
  const int first_row = index * tile_rows;
  return {grid.tiles != nullptr ? grid.tiles[index]
                                : ExpertTile{0, first_row, Min(tile_rows, rows - first_row)},
          BlockIndex() / grid.band % across * tile_outputs};
}

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_TILES_H_
