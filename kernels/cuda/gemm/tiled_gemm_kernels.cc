// A matrix product in tiles: all experts' products in one launch, or the plain path for one matrix.
// An output is one chain of Mma along the inputs, whatever the tile, so its bits do not depend on
// the batch.
#include "kernels/cuda/gemm/tiles.h"
#include "kernels/cuda/runtime/kernel.h"
#include "kernels/cuda/runtime/swizzled.h"

namespace shardwell::cuda {
namespace {

template <typename T, bool kTall>
class TiledGemm {
  using Layout = Swizzled<kRowAlignment>;
  static constexpr int kChunks = Layout::kChunks;
  static constexpr int kRows = ExpertTileRows(kTall);
  static constexpr int kOutputs = ExpertTileOutputs(kTall);
  static constexpr int kStages = kTall ? 3 : 6;
  // Four warps side by side, in one row or two.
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
  static constexpr int kBlocks = 2;
  struct Shared {
    Stage stages[kStages];
  };

  static DEVICE void Run(const Params& p, Shared& shared) {
    const auto [tile, first_output] = TileOfBlock(p.grid, p.in.rows, kRows, p.outputs, kOutputs);
    if (tile.rows <= 0) return;
    const int chunks = static_cast<int>(p.in.stride / kOctet);
    const int steps = chunks / kChunks;
    const auto* rows = reinterpret_cast<const Chunk*>(RowOf<T>(p.in, tile.first_row));
    const Chunk* weights = static_cast<const Chunk*>(p.weights) +
                           (int64_t{tile.expert} * p.outputs + first_output) * chunks;
    const auto load = [&](int step) {
      if (step < steps) {
        Stage& stage = shared.stages[step % kStages];
        Load<kRows>(stage.rows, rows + step * kChunks, tile.rows, chunks);
        Load<kOutputs>(stage.weights, weights + step * kChunks, p.outputs - first_output, chunks);
      }
      GroupCopies();
    };
    for (int step = 0; step < kStages - 1; ++step) load(step);
    Sums sums = {};
    if (p.bias != nullptr && first_output + FirstColumn() < p.outputs) {
      StartFromBias(static_cast<const T*>(p.bias) + first_output, sums);
    }
    for (int step = 0; step < steps; ++step) {
      AwaitCopyGroups<kStages - 2>();
      SyncBlock();
      load(step + kStages - 1);
      if (FirstRow() < tile.rows) Multiply(shared.stages[step % kStages], sums);
    }
    Write(p, tile, first_output, sums);
  }

 private:
  static DEVICE int FirstRow() { return Warp() / 4 * 16 * kBands; }
  static DEVICE int FirstColumn() { return Warp() % 4 * 8 * kGroups; }

  static DEVICE void StartFromBias(const T* bias, Sums& sums) {
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const float value = Widen(bias[FirstColumn() + i / 2 * 8 + Lane() % 4 * 2 + i % 2]);
#pragma unroll
      for (int r = 0; r < 2 * kBands; ++r) sums[r / 2][i / 2][r % 2 * 2 + i % 2] = value;
    }
  }

  // Rows from `real` on become zeros.
  template <int kCount>
  static DEVICE void Load(Chunk* to, const Chunk* from, int real, int stride) {
    const int own_row = ThreadIndex() / kChunks;
    const int chunk = ThreadIndex() % kChunks;
    const uint32_t first = Layout::Address(SharedAddress(to), own_row, chunk);
#pragma unroll
    for (int sweep = 0; sweep < kCount; sweep += kThreads / kChunks) {
      const int row = sweep + own_row;
      CopyAsync(Layout::Step(first, sweep, 0), from + Min(row, real - 1) * stride + chunk,
                row < real);
    }
  }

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
