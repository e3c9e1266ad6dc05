// The GEMM kernel for up to 16 rows, which only memory bandwidth should limit. The weights go
// straight from global memory to the tensor cores as Mma's left operand, and their first loads
// start while the previous kernel still runs.
//
// A thread block computes two *halves* of eight outputs. They are neighbours, or else the gates and
// the ups of the same units of an MLP. The inputs are dealt to its warps in slices of 64, and the
// warps' sums are added at the end. A lane loads eight consecutive inputs at once. That is not
// Mma's own order along k, but the weights and the activations are permuted alike, so the same
// pairs are multiplied.
#include "kernels/cuda/gemm/small_gemm_params.h"
#include "kernels/cuda/rows/gating.h"
#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {
namespace {

// The kernel for up to kTiles tiles of eight rows.
template <typename T, int kTiles>
struct SmallGemm {
  using Params = SmallGemmParams;
  using AwaitsInRun = void;
  // A multiprocessor should hold this many thread blocks.
  static constexpr int kBlocks = 2;
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * kLanes;
  static constexpr int kSliceChunks = kRowAlignment / kOctet;
  // The number of chunks of a row that a lane has in flight. With more, a multiprocessor would have
  // registers for only one thread block.
  static constexpr int kLoads = 8 / kTiles;
  struct Shared {
    float sums[kWarps][8 * kTiles][kSmallGemmOutputs];
  };

  static constexpr int kHalf = kSmallGemmOutputs / 2;

  // These return the thread block's first output, and the distance to its second half.
  static DEVICE int FirstOutput(const Params& p) {
    return BlockIndex() * (p.gates ? 1 : 2) * kHalf;
  }
  static DEVICE int HalfGap(const Params& p) { return p.gates ? p.out.cols : kHalf; }

  // Loads kLoads chunks from each of the rows Lane() / 4, Lane() / 4 + `gap` and so on, with zeros
  // outside the matrix of `rows` by `chunks`. The warp's next slice starts at chunk `first`. With
  // kWeights, the loads bypass the L1 cache, and no row is outside the matrix.
  template <bool kWeights, int kCount>
  static DEVICE void Load(const Chunk* matrix, int rows, int gap, int chunks, int first,
                          Chunk (&out)[kCount][kLoads]) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int chunk = first + load / 2 * kWarps * kSliceChunks + load % 2 * 4 + Lane() % 4;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int row = gap * i + Lane() / 4;
        out[i][load] = {};
        if ((!kWeights && row >= rows) || chunk >= chunks) continue;
        const Chunk* from = matrix + (row * chunks + chunk);
        out[i][load] = kWeights ? LoadOnce(from) : *from;
      }
    }
  }

  // Adds the products of the weights `w` and the activations `x` to `sums`.
  static DEVICE void Multiply(const Chunk (&w)[2][kLoads], const Chunk (&x)[kTiles][kLoads],
                              float (&sums)[kTiles][4]) {
#pragma unroll
    for (int i = 0; i < 2 * kLoads; ++i) {
      const int load = i / 2;
      const int word = i % 2 * 2;
      const uint32_t a[] = {w[0][load].words[word], w[1][load].words[word],
                            w[0][load].words[word + 1], w[1][load].words[word + 1]};
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        Mma<T>(sums[tile], a, x[tile][load].words[word], x[tile][load].words[word + 1]);
      }
    }
  }

  static DEVICE void Run(const Params& p, Shared& shared) {
    const int chunks = p.in.stride / kOctet;
    const Chunk* weights = static_cast<const Chunk*>(p.weights) + int64_t{FirstOutput(p)} * chunks;
    int first = Warp() * kSliceChunks;
    Chunk w[2][kLoads];
    Load</*kWeights=*/true>(weights, /*rows=*/0, HalfGap(p), chunks, first, w);
    AwaitPreviousKernel();
    float sums[kTiles][4] = {};
    while (true) {
      Chunk x[kTiles][kLoads];
      Load</*kWeights=*/false>(static_cast<const Chunk*>(p.in.data), p.in.rows, /*gap=*/8, chunks,
                               first, x);
      Multiply(w, x, sums);
      first += kLoads / 2 * kWarps * kSliceChunks;
      if (first >= chunks) break;
      Load</*kWeights=*/true>(weights, /*rows=*/0, HalfGap(p), chunks, first, w);
    }
    // Move the Mma accumulators to shared memory, by row and output.
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) {
      const int row = i / 4 * 8 + Lane() % 4 * 2 + i % 2;
      shared.sums[Warp()][row][i / 2 % 2 * 8 + Lane() / 4] = sums[i / 4][i % 4];
    }
    SyncBlock();
    Write(p, shared);
  }

  // Adds up the bias and the warps' sums in order, for one of the thread block's 16 columns.
  static DEVICE float Total(const Params& p, const Shared& shared, int row, int column) {
    const int output = FirstOutput(p) + column / kHalf * HalfGap(p) + column % kHalf;
    float sum = p.bias != nullptr ? Widen(static_cast<const T*>(p.bias)[output]) : 0;
#pragma unroll
    for (const auto& part : shared.sums) sum += part[row][column];
    return sum;
  }

  // Writes the results, with one thread for each.
  static DEVICE void Write(const Params& p, const Shared& shared) {
    const int row = ThreadIndex() / kSmallGemmOutputs;
    const int column = ThreadIndex() % kSmallGemmOutputs;
    const int output = FirstOutput(p) + column;
    if (row >= p.in.rows) return;
    const float sum = Total(p, shared, row, column);
    if (p.gates) {
      if (column >= kHalf || output >= p.out.cols) return;
      RowOf<T>(p.out, row)[output] =
          GateSums<T>(p.gating, sum, Total(p, shared, row, column + kHalf));
      return;
    }
    if (p.out.dtype == DType::kF32) {
      RowOf<float>(p.out, row)[output] = sum;
    } else {
      RowOf<T>(p.out, row)[output] = Narrow<T>(sum);
    }
  }
};

}  // namespace

void AddSmallGemmKernels(KernelTable& table) {
  Add<SmallGemm<Bf16, 1>>(table, "/bfloat16/8");
  Add<SmallGemm<Bf16, 2>>(table, "/bfloat16/16");
  Add<SmallGemm<F16, 1>>(table, "/float16/8");
  Add<SmallGemm<F16, 2>>(table, "/float16/16");
}

}  // namespace shardwell::cuda
