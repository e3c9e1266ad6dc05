// The tiled GEMM kernel for quantised weights, which takes any number of rows of one matrix or of
// all experts. An output is summed span after span, whatever the tile's size, so its bits depend
// neither on the batch nor on the matrix's other outputs.
#include "kernels/cuda/gemm/strips.h"
#include "kernels/cuda/gemm/tiles.h"
#include "kernels/cuda/runtime/swizzled.h"

namespace shardwell::cuda {
namespace {

// A thread block computes one tile of the output. It takes the inputs one run at a time, through a
// cp.async pipeline of kStages stages.
template <typename T, typename V, bool kTall>
class TiledQuantizedGemm {
  using Layout = Swizzled<kRunInputs>;
  static constexpr int kRows = ExpertTileRows(kTall);
  static constexpr int kOutputs = ExpertTileOutputs(kTall);
  // Each warp copies one of the tile's strips.
  static constexpr int kWarps = kOutputs / kStripOutputs;
  // To multiply, the warps form a grid that is four wide, and one high for a short tile or two for
  // a tall one. Each warp has kStrips strips, and kBands bands of 8 rows.
  static constexpr int kStrips = kWarps / 4;
  static constexpr int kBands = kTall ? 8 : 2;
  using Sums = float[kStrips][kBands][4];

  // The weights need no swizzle, since a warp's lanes read consecutive bytes of them.
  struct alignas(128) Stage {
    Chunk rows[kRows * Layout::kChunks];
    StagedRuns<V, 1> strips[kWarps];
  };
  // Any multiprocessor has the shared memory for two thread blocks with short tiles.
  static constexpr int kStages = kTall ? 3 : (48 << 10) / sizeof(Stage);

 public:
  using Params = TiledQuantizedGemmParams;
  static constexpr int kThreads = kWarps * kLanes;
  // A multiprocessor should hold this many thread blocks.
  static constexpr int kBlocks = 2;
  struct Shared {
    Stage stages[kStages];
    // These are kept here because the main loop has no registers to spare for them.
    BlockTile place;
    int strips[kWarps];               // The strip that each warp copies.
    const Chunk* activations[kRows];  // The start of each of the tile's rows.
  };

  static DEVICE void Run(const Params& params, Shared& shared) {
    const QuantizedProduct& p = params.product;
    const auto [tile, first_output] =
        TileOfBlock(params.grid, p.in.rows, kRows, p.outputs, kOutputs);
    if (tile.rows <= 0) return;
    if (ThreadIndex() == 0) shared.place = {tile, first_output};
    if (ThreadIndex() < kRows) {
      const int row = params.in_has_whole_tiles
                          ? RowTileOfBlock(params.grid, p.outputs, kOutputs) * kRows + ThreadIndex()
                          : InputRowOf(params.grid, tile, ThreadIndex());
      shared.activations[ThreadIndex()] = reinterpret_cast<const Chunk*>(RowOf<T>(p.in, row));
    }
    // A strip past the matrix's end repeats the last one, and its sums are never stored.
    const int strips = p.outputs / kStripOutputs;
    if (Lane() == 0) {
      shared.strips[Warp()] =
          tile.expert * strips + Min(first_output / kStripOutputs + Warp(), strips - 1);
    }
    SyncBlock();
    Sums sums = {};
    if (V::kGrouped && p.weights.layout.span == kStepInputs) {
      Accumulate<kStepInputs>(p.weights, shared, sums);
    } else {
      Accumulate<V::kWidestSpan>(p.weights, shared, sums);
    }
    Write(p, shared.place.tile, shared.place.first_output, sums);
  }

 private:
  // These return the first row and the first strip of this warp's part of the tile.
  static DEVICE int FirstRow() { return Warp() / 4 * 8 * kBands; }
  static DEVICE int FirstStrip() { return Warp() % 4 * kStrips; }

  // Returns the index in Stage::rows of a chunk of a row. The chunks of a span are spread evenly
  // over the row, so that the lanes that read at once use different banks.
  template <int kSpan>
  static DEVICE int IndexOf(int row, int chunk) {
    constexpr int kSpanChunks = kSpan / kOctet;
    return Layout::Index(
        row, chunk % kSpanChunks * (Layout::kChunks / kSpanChunks) + chunk / kSpanChunks);
  }

  // The main loop, which adds the products of all runs to the warp's sums.
  template <int kSpan>
  static DEVICE void Accumulate(const QuantizedWeights& weights, Shared& shared, Sums& sums) {
    const StripLayout& layout = weights.layout;
#pragma unroll 1
    for (int run = 0; run < kStages - 1; ++run) Load<kSpan>(weights, run, shared, run);
    int free_stage = kStages - 1;
#pragma unroll 1
    for (int run = 0; run < layout.runs; ++run) {
      AwaitCopyGroups<kStages - 2>();
      SyncBlock();  // This run is whole, and the last one's stage is free.
      Load<kSpan>(weights, run + kStages - 1, shared, free_stage);
      free_stage = free_stage + 1 < kStages ? free_stage + 1 : 0;
      const int valid_rows = shared.place.tile.rows;
      if (FirstRow() < valid_rows) {
        Multiply<kSpan>(layout, shared.stages[free_stage], valid_rows, sums);
      }
    }
  }

  // Starts to copy one run to a stage. Rows that the tile lacks become zeros. A group of copies is
  // committed even past the last run, so that AwaitCopyGroups counts alike throughout.
  template <int kSpan>
  static DEVICE void Load(const QuantizedWeights& weights, int run, Shared& shared, int to_stage) {
    if (run < weights.layout.runs) {
      Stage& stage = shared.stages[to_stage];
      const int valid_rows = shared.place.tile.rows;
      const int own_row = ThreadIndex() / Layout::kChunks;
      const int chunk = ThreadIndex() % Layout::kChunks;
      const Chunk* to = &stage.rows[IndexOf<kSpan>(own_row, chunk)];
#pragma unroll
      for (int pass_start = 0; pass_start < kRows; pass_start += kThreads / Layout::kChunks) {
        const int row = pass_start + own_row;
        CopyAsync(SharedAddress(to + pass_start * Layout::kChunks),
                  shared.activations[row] + (run * Layout::kChunks + chunk), row < valid_rows);
      }
      stage.strips[Warp()].Load(weights, shared.strips[Warp()], run, /*count=*/1, Lane());
    }
    GroupCopies();
  }

  // Adds the products of one stage to the warp's sums.
  template <int kSpan>
  static DEVICE void Multiply(const StripLayout& layout, const Stage& stage, int valid_rows,
                              Sums& sums) {
    const int lane = Lane();
    const int first_row = FirstRow();
    const StagedRuns<V, 1>* strips = stage.strips + FirstStrip();
    using Part = WidenedPart<T, V, kSpan>;
    // A tall tile has the registers for only one part, and for only a few bands of activations.
    [[maybe_unused]] constexpr int kUnrolledParts = kTall ? 1 : Part::kPerRun;
    constexpr int kBandsAtOnce = kSpan == kWidestGroupedSpan ? 2 : 4;
#pragma unroll kUnrolledParts
    for (int part = 0; part < Part::kPerRun; ++part) {
      Part weights[kStrips];
#pragma unroll
      for (int i = 0; i < kStrips; ++i) {
        weights[i].ReadGroup(layout, strips[i].records(), part, lane);
        weights[i].ReadValues(strips[i].values(), part, lane);
      }
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        // Skip the bands that have no rows. The branch also keeps ptxas from loading all bands at
        // once, for which it would spill registers.
        if (band > 0 && band % kBandsAtOnce == 0 && first_row + 8 * band >= valid_rows) break;
        const Chunk* rows = stage.rows + (first_row + 8 * band) * Layout::kChunks;
        const auto x = Part::ReadActivations(
            part, lane, [&](int chunk) { return rows + IndexOf<kSpan>(lane / 4, chunk); });
#pragma unroll
        for (int i = 0; i < kStrips; ++i) weights[i].MultiplyAdd(x, sums[i][band]);
      }
    }
  }

  // Scales the warp's sums, and stores those that lie inside the output.
  static DEVICE void Write(const QuantizedProduct& p, ExpertTile tile, int first_output,
                           const Sums& sums) {
    const int first = first_output + FirstStrip() * kStripOutputs + Lane() / 4;
    if (first >= p.outputs) return;
    Epilogue<T> outputs[2 * kStrips];
#pragma unroll
    for (int i = 0; i < 2 * kStrips; ++i) outputs[i] = Epilogue<T>(p, tile.expert, first + 8 * i);
#pragma unroll
    for (int r = 0; r < 2 * kBands; ++r) {
      const int row = FirstRow() + r / 2 * 8 + Lane() % 4 * 2 + r % 2;
      if (row >= tile.rows) continue;
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i) {
        outputs[i].Write(p.out, tile.first_row + row, sums[i / 2][r / 2][i % 2 * 2 + r % 2]);
      }
    }
  }
};

}  // namespace

void AddTiledQuantizedKernels(KernelTable& table) {
  ForEachVariant([&](auto variant, const std::string& name) {
    using V = decltype(variant);
    Add<TiledQuantizedGemm<Bf16, V, false>>(table, name + "/bfloat16/short");
    Add<TiledQuantizedGemm<Bf16, V, true>>(table, name + "/bfloat16/tall");
    Add<TiledQuantizedGemm<F16, V, false>>(table, name + "/float16/short");
    Add<TiledQuantizedGemm<F16, V, true>>(table, name + "/float16/tall");
  });
}

}  // namespace shardwell::cuda
