// The tiled GEMM kernel for 16-bit weights. It computes all experts' products in one launch, and is
// the plain path for one matrix. An output is one chain of Mma along the inputs, whatever the
// tile's size, so its bits do not depend on the batch.
#include "kernels/cuda/gemm/tiles.h"
#include "kernels/cuda/rows/gating.h"
#include "kernels/cuda/runtime/kernel.h"
#include "kernels/cuda/runtime/swizzled.h"

namespace shardwell::cuda {
namespace {

// A thread block computes one tile of the output. It takes the inputs 64 at a time, through a
// cp.async pipeline of kStages stages. If the epilogue gates, the tile's groups of 8 outputs are by
// turns the gates and the ups of 8 units, so that one thread gets both sums of a unit.
template <typename T, bool kTall>
class TiledGemm {
  using Layout = Swizzled<kRowAlignment>;
  static constexpr int kChunks = Layout::kChunks;
  static constexpr int kRows = ExpertTileRows(kTall);
  static constexpr int kOutputs = ExpertTileOutputs(kTall);
  static constexpr int kStages = kTall ? 3 : 6;
  // The warps form a grid that is four wide, and one high for a short tile or two for a tall one.
  // Each warp has kBands bands of 16 rows, and kGroups groups of 8 outputs.
  static constexpr int kBands = kTall ? 4 : 1;
  static constexpr int kGroups = kOutputs / 4 / 8;
  using Sums = float[kBands][kGroups][4];

  struct Stage {
    Chunk rows[kRows * kChunks];
    Chunk weights[kOutputs * kChunks];
  };

 public:
  using Params = TiledGemmParams;
  static constexpr int kThreads = kTall ? 256 : 128;
  // A multiprocessor should hold this many thread blocks.
  static constexpr int kBlocks = 2;
  struct Shared {
    Stage stages[kStages];
    // The row of the input, and of the expert's weights, for each row and each output of the tile.
    int input_rows[kRows];
    int weight_rows[kOutputs];
  };

  static DEVICE void Run(const Params& p, Shared& shared) {
    const auto [tile, first_output] = TileOfBlock(p.grid, p.in.rows, kRows, p.outputs, kOutputs);
    if (tile.rows <= 0) return;
    const int chunks = static_cast<int>(p.in.stride / kOctet);
    const int k_tiles = chunks / kChunks;
    if (ThreadIndex() < kRows)
      shared.input_rows[ThreadIndex()] = InputRowOf(p.grid, tile, ThreadIndex());
    if (ThreadIndex() < kOutputs)
      shared.weight_rows[ThreadIndex()] = WeightRowOf(p, first_output, ThreadIndex());
    SyncBlock();
    const auto* rows = static_cast<const Chunk*>(p.in.data);
    const Chunk* weights =
        static_cast<const Chunk*>(p.weights) + int64_t{tile.expert} * p.outputs * chunks;
    // A group is committed even past the last inputs, so that AwaitCopyGroups counts alike
    // throughout.
    const auto load = [&](int k_tile) {
      if (k_tile < k_tiles) {
        Stage& stage = shared.stages[k_tile % kStages];
        Load(stage.rows, rows + k_tile * kChunks, shared.input_rows, tile.rows, chunks);
        Load(stage.weights, weights + k_tile * kChunks, shared.weight_rows, kOutputs, chunks);
      }
      GroupCopies();
    };
    for (int k_tile = 0; k_tile < kStages - 1; ++k_tile) load(k_tile);
    Sums sums = {};
    if (p.bias != nullptr && first_output + FirstColumn() < p.outputs) {
      StartFromBias(static_cast<const T*>(p.bias) + first_output, sums);
    }
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
      AwaitCopyGroups<kStages - 2>();
      SyncBlock();
      load(k_tile + kStages - 1);
      if (FirstRow() < tile.rows) Multiply(shared.stages[k_tile % kStages], sums);
    }
    if (p.gates) {
      WriteGated(p, tile, first_output, sums);
    } else {
      Write(p, tile, first_output, sums);
    }
  }

 private:
  // These return the first row and the first output of this warp's part of the tile.
  static DEVICE int FirstRow() { return Warp() / 4 * 16 * kBands; }
  static DEVICE int FirstColumn() { return Warp() % 4 * 8 * kGroups; }

  // Returns the row of the weights for a column of the tile. A column past the end of the output
  // repeats the last row, and its sums are never stored.
  static DEVICE int WeightRowOf(const Params& p, int first_output, int column) {
    if (!p.gates) return Min(first_output + column, p.outputs - 1);
    const int unit = first_output / 2 + column / 16 * 8 + column % 8;
    return Min(unit, p.out.cols - 1) + column / 8 % 2 * p.out.cols;
  }

  // Sets each of the warp's sums to its output's bias. `bias` points at the tile's first output.
  static DEVICE void StartFromBias(const T* bias, Sums& sums) {
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const float value = Widen(bias[FirstColumn() + i / 2 * 8 + Lane() % 4 * 2 + i % 2]);
#pragma unroll
      for (int r = 0; r < 2 * kBands; ++r) sums[r / 2][i / 2][r % 2 * 2 + i % 2] = value;
    }
  }

  // Starts to copy 64 inputs of the listed rows to shared memory. Those from index `valid_rows` on
  // become zeros. `stride` is in chunks.
  template <int kCount>
  static DEVICE void Load(Chunk* to, const Chunk* from, const int (&rows)[kCount], int valid_rows,
                          int stride) {
    const int own_row = ThreadIndex() / kChunks;
    const int chunk = ThreadIndex() % kChunks;
    const uint32_t first = Layout::Address(SharedAddress(to), own_row, chunk);
#pragma unroll
    for (int pass_start = 0; pass_start < kCount; pass_start += kThreads / kChunks) {
      const int row = pass_start + own_row;
      CopyAsync(Layout::Step(first, pass_start, 0), from + int64_t{rows[row]} * stride + chunk,
                row < valid_rows);
    }
  }

  // Adds the products of one stage to the warp's sums.
  static DEVICE void Multiply(const Stage& stage, Sums& sums) {
    const uint32_t rows =
        Layout::Address(SharedAddress(stage.rows), FirstRow() + Lane() % 16, Lane() / 16);
    const uint32_t weights = Layout::Address(
        SharedAddress(stage.weights), FirstColumn() + Lane() / 16 * 8 + Lane() % 8, Lane() / 8 % 2);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 2) {
      uint32_t b[kGroups / 2][4];
#pragma unroll
      for (int n = 0; n < kGroups / 2; ++n)
        LoadMatrices(b[n], Layout::Step(weights, 16 * n, chunk));
#pragma unroll
      for (int m = 0; m < kBands; ++m) {
        uint32_t a[4];
        LoadMatrices(a, Layout::Step(rows, 16 * m, chunk));
#pragma unroll
        for (int n = 0; n < kGroups; ++n) {
          Mma<T>(sums[m][n], a, b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
        }
      }
    }
  }

  static DEVICE void WriteGated(const Params& p, ExpertTile tile, int first_output,
                                const Sums& sums) {
    const int first_unit = (first_output + FirstColumn()) / 2 + Lane() % 4 * 2;
#pragma unroll
    for (int r = 0; r < 2 * kBands; ++r) {
      const int row = FirstRow() + r * 8 + Lane() / 4;
      if (row >= tile.rows) continue;
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
        const int unit = first_unit + i / 2 * 8 + i % 2;
        if (unit >= p.out.cols) continue;
        const int cell = r % 2 * 2 + i % 2;
        RowOf<T>(p.out, tile.first_row + row)[unit] =
            GateSums<T>(p.gating, sums[r / 2][i / 2 * 2][cell], sums[r / 2][i / 2 * 2 + 1][cell]);
      }
    }
  }

  // Stores those of the warp's sums that lie inside the output.
  static DEVICE void Write(const Params& p, ExpertTile tile, int first_output, const Sums& sums) {
    const int column = first_output + FirstColumn() + Lane() % 4 * 2;
    if (column >= p.outputs) return;
#pragma unroll
    for (int r = 0; r < 2 * kBands; ++r) {
      const int row = FirstRow() + r * 8 + Lane() / 4;
      if (row >= tile.rows) continue;
#pragma unroll
      for (int n = 0; n < kGroups; ++n) {
        const Pair pair{sums[r / 2][n][r % 2 * 2], sums[r / 2][n][r % 2 * 2 + 1]};
        if (p.out.dtype == DType::kF32) {
          reinterpret_cast<Pair*>(RowOf<float>(p.out, tile.first_row + row) + column)[4 * n] = pair;
        } else {
          reinterpret_cast<uint32_t*>(RowOf<T>(p.out, tile.first_row + row) + column)[4 * n] =
              Pack<T>(pair.low, pair.high);
        }
      }
    }
  }
};

}  // namespace

void AddTiledGemmKernels(KernelTable& table) {
  Add<TiledGemm<Bf16, false>>(table, "/bfloat16/short");
  Add<TiledGemm<Bf16, true>>(table, "/bfloat16/tall");
  Add<TiledGemm<F16, false>>(table, "/float16/short");
  Add<TiledGemm<F16, true>>(table, "/float16/tall");
}

}  // namespace shardwell::cuda
