// Maps a thread block of a tiled GEMM kernel to its tile of the output.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_TILES_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_TILES_H_

#include "kernels/cuda/experts/expert_params.h"
#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {

// The rows and the first output column that one thread block computes.
struct BlockTile {
  // Its number of rows is zero or negative if the thread block has nothing to do.
  ExpertTile tile;
  int first_output;
};

// Returns the index of this thread block's tile of rows. Consecutive thread blocks go down a band
// of row tiles, then across the outputs, and then on to the next band.
DEVICE int RowTileOfBlock(const TileGrid& grid, int outputs, int tile_outputs) {
  return BlockIndex() / grid.band / CeilDiv(outputs, tile_outputs) * grid.band +
         BlockIndex() % grid.band;
}

// Returns this thread block's part of a product of `rows` by `outputs`, in tiles of `tile_rows` by
// `tile_outputs`.
DEVICE BlockTile TileOfBlock(const TileGrid& grid, int rows, int tile_rows, int outputs,
                             int tile_outputs) {
  const int column_tiles = CeilDiv(outputs, tile_outputs);
  const int row_tile = RowTileOfBlock(grid, outputs, tile_outputs);
  const int first_row = row_tile * tile_rows;
  return {grid.tiles != nullptr ? grid.tiles[row_tile]
                                : ExpertTile{0, first_row, Min(tile_rows, rows - first_row)},
          BlockIndex() / grid.band % column_tiles * tile_outputs};
}

// Returns the row of the input that gives row `row` of a tile. A row that the tile lacks repeats
// its last one, so that even an unread address is in bounds.
DEVICE int InputRowOf(const TileGrid& grid, ExpertTile tile, int row) {
  const int own = tile.first_row + Min(row, tile.rows - 1);
  return grid.row_tokens != nullptr ? grid.row_tokens[own] : own;
}

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_TILES_H_
