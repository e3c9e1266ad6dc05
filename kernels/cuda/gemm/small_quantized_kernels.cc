// The GEMM kernel for quantised weights and up to 16 rows, which only memory bandwidth should
// limit.
//
// A thread block computes one strip. Its runs are dealt to the warps in *slices* of two, and the
// warps' sums are added at the end. Each warp has a cp.async pipeline of its own, so the main loop
// has no barrier. The pipelines fill while the previous kernel still runs.
#include "kernels/cuda/gemm/strips.h"

namespace shardwell::cuda {
namespace {

static_assert(kSmallGemmOutputs == kStripOutputs);

// The kernel for up to kTiles tiles of eight rows.
template <typename T, typename V, int kTiles>
class SmallQuantizedGemm {
  static constexpr int kWarps = 8;
  static constexpr int kSliceRuns = 2;
  // The runs from one slice of a warp to its next.
  static constexpr int kRoundRuns = kWarps * kSliceRuns;
  // A warp has 3 or 4 KiB of values in flight, and two thread blocks fit any multiprocessor.
  static constexpr int kStages = V::kBits == 4 ? 3 : 2;
  using Stage = StagedRuns<V, kSliceRuns>;
  using Sums = float[kTiles][4];

 public:
  using Params = SmallQuantizedGemmParams;
  using AwaitsInRun = void;
  static constexpr int kThreads = kWarps * kLanes;
  // A multiprocessor should hold this many thread blocks.
  static constexpr int kBlocks = 2;
  struct Shared {
    // A warp's sums take the place of its pipeline, once that is empty.
    union {
      Stage stages[kStages];
      float sums[8 * kTiles][kStripOutputs];
    } warps[kWarps];
  };

  static DEVICE void Run(const Params& params, Shared& shared) {
    const QuantizedProduct& p = params.product;
    auto& own = shared.warps[Warp()];
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      Load(p.weights, Warp() * kSliceRuns + stage * kRoundRuns, Lane(), own.stages[stage]);
    }
    const int column = ThreadIndex() % kStripOutputs;
    const Epilogue<T> output(p, 0, BlockIndex() * kStripOutputs + column);
    AwaitPreviousKernel();
    Sums sums = {};
    if (V::kGrouped && p.weights.layout.span == kStepInputs) {
      Accumulate<kStepInputs>(p, own.stages, sums);
    } else {
      Accumulate<V::kWidestSpan>(p, own.stages, sums);
    }
    // The warps' sums meet in shared memory, where one thread adds up each element of the output.
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) {
      const int row = i / 4 * 8 + Lane() % 4 * 2 + i % 2;
      own.sums[row][i / 2 % 2 * 8 + Lane() / 4] = sums[i / 4][i % 4];
    }
    SyncBlock();
    const int row = ThreadIndex() / kStripOutputs;
    if (row >= p.in.rows) return;
    float sum = 0;
#pragma unroll
    for (const auto& warp : shared.warps) sum += warp.sums[row][column];
    output.Write(p.out, row, sum);
  }

 private:
  // Starts to copy the slice that begins at run `first`. A group of copies is committed even past
  // the last run, so that AwaitCopyGroups counts alike throughout.
  static DEVICE void Load(const QuantizedWeights& weights, int first, int lane, Stage& stage) {
    const int count = Min(weights.layout.runs - first, kSliceRuns);
    if (count > 0) stage.Load(weights, BlockIndex(), first, count, lane);
    GroupCopies();
  }

  // The main loop, which adds the products of all the warp's slices to `sums`.
  template <int kSpan>
  static DEVICE void Accumulate(const QuantizedProduct& p, Stage (&stages)[kStages], Sums& sums) {
    using Part = WidenedPart<T, V, kSpan>;
    constexpr int kSliceParts = kSliceRuns * Part::kPerRun;
    const StripLayout& layout = p.weights.layout;
    const int lane = Lane();
    // A row that the batch lacks repeats the last one, and its sums are never stored.
    const Chunk* rows[kTiles];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      rows[tile] =
          reinterpret_cast<const Chunk*>(RowOf<T>(p.in, Min(8 * tile + lane / 4, p.in.rows - 1)));
    }
    int stage = 0;
#pragma unroll 1
    for (int first = Warp() * kSliceRuns; first < layout.runs; first += kRoundRuns) {
      // The activations come straight from the caches, all of the slice's at once.
      typename Part::Activations x[kSliceParts][kTiles];
#pragma unroll
      for (int i = 0; i < kSliceParts * kTiles; ++i) {
        const int part = i / kTiles;
        const int run = part < Part::kPerRun ? first : Min(first + 1, layout.runs - 1);
        const Chunk* from = rows[i % kTiles] + run * (kRunInputs / kOctet);
        x[part][i % kTiles] = Part::ReadActivations(part % Part::kPerRun, lane,
                                                    [&](int chunk) { return from + chunk; });
      }
      AwaitCopyGroups<kStages - 1>();
      SyncWarp();  // The slice is whole.
      Part weights;
#pragma unroll
      for (int part = 0; part < kSliceParts; ++part) {
        if (part == Part::kPerRun && first + 1 == layout.runs) break;
        if (part == 0 || kSpan == kStepInputs || layout.StartsGroup(part * Part::kInputs)) {
          weights.ReadGroup(layout, stages[stage].records(), part, lane);
        }
        weights.ReadValues(stages[stage].values(), part, lane);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) weights.MultiplyAdd(x[part][tile], sums[tile]);
      }
      SyncWarp();  // The stage is free.
      Load(p.weights, first + kStages * kRoundRuns, lane, stages[stage]);
      stage = stage + 1 < kStages ? stage + 1 : 0;
    }
  }
};

}  // namespace

void AddSmallQuantizedKernels(KernelTable& table) {
  ForEachVariant([&](auto variant, const std::string& name) {
    using V = decltype(variant);
    Add<SmallQuantizedGemm<Bf16, V, 1>>(table, name + "/bfloat16/8");
    Add<SmallQuantizedGemm<Bf16, V, 2>>(table, name + "/bfloat16/16");
    Add<SmallQuantizedGemm<F16, V, 1>>(table, name + "/float16/8");
    Add<SmallQuantizedGemm<F16, V, 2>>(table, name + "/float16/16");
  });
}

}  // namespace shardwell::cuda
