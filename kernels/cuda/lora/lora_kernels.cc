// The two kernels of LoRA. In a decode step they have little work, and their latency is what
// counts. So a thread block finds its adapter and loads its weights while the previous kernel still
// runs, and afterwards waits for memory only once.
//
// As in small_gemm_kernels.cc, a lane loads consecutive values along k. That is not Mma's own
// order, but both operands are permuted alike.
#include "kernels/cuda/lora/lora_params.h"
#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {
namespace {

// A thread block has a thread for each row of a tile and each rank of a rank tile.
constexpr int kLoraThreads = kLoraTileRows * kLoraRankTile;
constexpr int kLoraWarps = kLoraThreads / kLanes;

// What one thread block works on.
template <typename T>
struct Work {
  // `index` counts the tiles' pieces.
  DEVICE Work(const LoraOperands& p, int index)
      : tile(p.tiles[index / p.piece_count]),
        piece(p.pieces[index % p.piece_count]),
        count(tile.count),
        adapter(p.scales[piece.part * p.slots + tile.slot]),
        weights(static_cast<const T*>(p.weights) + tile.slot * p.slot_weights + piece.weights) {}

  // Returns the token in a row of the tile, or -1.
  DEVICE int Token(int row) const {
    const int token = tile.rows[row];
    return row < count ? token : -1;
  }

  // Returns where the first of the piece's sums is kept for one token and rank.
  DEVICE float* SumOf(const LoraOperands& p, int token, int rank) const {
    const int64_t sum = int64_t{token} * p.token_sums + piece.sums.begin;
    return p.sums + sum * p.rank_tiles * kLoraRankTile + rank;
  }

  const LoraTile& tile;
  const LoraPiece piece;
  const int count;
  const LoraScale adapter;
  const T* const weights;
};

// A rank tile of A is Mma's left operand, and each half of the tile's tokens is a right one. The
// warps share the split's inputs, and their sums are added in order.
template <typename T>
struct Shrink {
  using Params = LoraShrinkParams;
  using AwaitsInRun = void;
  static constexpr int kThreads = kLoraThreads;
  static constexpr int kBlocks = 2;
  static constexpr int kWarpInputs = kLoraSplitInputs / kLoraWarps;
  // The four lanes that share a row load this many inputs together.
  static constexpr int kLoadInputs = 4 * kOctet;
  static constexpr int kLoads = kWarpInputs / kLoadInputs;
  struct Shared {
    float sums[kLoraWarps][kLoraTileRows][kLoraRankTile];
  };

  // Loads the lane's part of a row of the split, with zeros beyond its first `columns`.
  static DEVICE void Load(const T* row, int columns, Chunk (&out)[kLoads]) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int column = Warp() * kWarpInputs + load * kLoadInputs + Lane() % 4 * kOctet;
      out[load] = {};
      if (column < columns) out[load] = LoadOnce(reinterpret_cast<const Chunk*>(row + column));
    }
  }

  static DEVICE void Multiply(const Chunk (&a)[2][kLoads], const Chunk (&x)[kLoads],
                              float (&sums)[4]) {
#pragma unroll
    for (int i = 0; i < 2 * kLoads; ++i) {
      const int load = i / 2;
      const int word = i % 2 * 2;
      const uint32_t left[] = {a[0][load].words[word], a[1][load].words[word],
                               a[0][load].words[word + 1], a[1][load].words[word + 1]};
      Mma<T>(sums, left, x[load].words[word], x[load].words[word + 1]);
    }
  }

  static DEVICE void Run(const Params& p, Shared& shared) {
    const LoraOperands& operands = p.operands;
    const Work<T> work(operands, BlockIndex() / operands.rank_tiles);
    const int rank_tile = BlockIndex() % operands.rank_tiles;
    const int first_rank = rank_tile * kLoraRankTile;
    const bool is_idle = work.count == 0 || rank_tile >= work.adapter.rank_tiles;
    const int columns = is_idle ? 0 : work.piece.columns;
    const int tokens[] = {work.Token(Lane() / 4), work.Token(8 + Lane() / 4)};
    const int own_token = work.Token(ThreadIndex() / kLoraRankTile);
    Chunk a[2][kLoads];
    Chunk x[2][kLoads];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64_t rank = first_rank + 8 * half + Lane() / 4;
      Load(work.weights + rank * work.piece.padded_size, columns, a[half]);
    }
    AwaitPreviousKernel();
    if (is_idle) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool is_real = tokens[half] >= 0;
      Load(RowOf<T>(p.in, is_real ? tokens[half] : 0) + work.piece.column, is_real ? columns : 0,
           x[half]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float sums[4] = {};
      if (Warp() * kWarpInputs < columns && 8 * half < work.count) Multiply(a, x[half], sums);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        shared.sums[Warp()][8 * half + Lane() % 4 * 2 + i % 2][i / 2 * 8 + Lane() / 4] = sums[i];
      }
    }
    SyncBlock();
    if (own_token < 0) return;
    const int rank = ThreadIndex() % kLoraRankTile;
    float total = 0;
#pragma unroll
    for (const auto& of_warp : shared.sums) total += of_warp[ThreadIndex() / kLoraRankTile][rank];
    *work.SumOf(operands, own_token, first_rank + rank) = total;
  }
};

// Four consecutive 16-bit values.
struct alignas(8) Quad {
  uint32_t low;
  uint32_t high;
};

// The tile's scaled sums are Mma's left operand, and the accumulators start from the outputs. A
// warp has two *groups* of 32 outputs. Four Mmas cover a group, and its outputs are dealt to them
// so that a lane ends with an octet of each of two rows.
template <typename T, bool kWholeChunks>
struct Expand {
  using Params = LoraExpandParams;
  using AwaitsInRun = void;
  static constexpr int kThreads = kLoraThreads;
  static constexpr int kBlocks = kWholeChunks ? 3 : 2;
  static constexpr int kWarpOutputs = kLoraStripOutputs / kLoraWarps;
  static constexpr int kGroupOutputs = 4 * kOctet;
  static constexpr int kGroups = kWarpOutputs / kGroupOutputs;
  static_assert(kLoraPadding % kWarpOutputs == 0);
  // A thread loads this many splits' sums at once, which covers 16,384 inputs.
  static constexpr int kSumLoads = 16;
  struct Shared {
    alignas(Quad) T scaled[kLoraTileRows][kLoraRankTile];
  };

  // Returns the first output of the lane's octet in a group, within the strip.
  static DEVICE int OctetColumn(int group) {
    return Warp() * kWarpOutputs + group * kGroupOutputs + Lane() % 4 * kOctet;
  }

  static DEVICE void LoadWeights(const Work<T>& work, int rank_tile, Quad (&b)[kGroups][4]) {
    const int mma_column = Lane() / 4;
    const int64_t first = int64_t{rank_tile} * work.piece.padded_size + Warp() * kWarpOutputs +
                          mma_column / 2 * kOctet + mma_column % 2;
    const auto* from = reinterpret_cast<const Quad*>(work.weights + first * kLoraRankTile);
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i) {
      const int output = i / 4 * kGroupOutputs + i % 4 * 2;
      b[i / 4][i % 4] = from[output * kLoraRankTile / 4 + Lane() % 4];
    }
  }

  // Adds up the splits' sums in order, and leaves one rank tile of them in shared memory.
  static DEVICE void ShareSums(const LoraOperands& p, const Work<T>& work, int token, int rank_tile,
                               Shared& shared) {
    const int rank = ThreadIndex() % kLoraRankTile;
    const int splits = token < 0 ? 0 : work.piece.sums.end - work.piece.sums.begin;
    const float* sums = work.SumOf(p, token < 0 ? 0 : token, rank_tile * kLoraRankTile + rank);
    const int stride = p.rank_tiles * kLoraRankTile;
    float total = 0;
#pragma unroll 1
    for (int first = 0; first < splits; first += kSumLoads) {
      float loaded[kSumLoads];
#pragma unroll
      for (int i = 0; i < kSumLoads; ++i) {
        loaded[i] = first + i < splits ? sums[(first + i) * stride] : 0;
      }
#pragma unroll
      for (const float sum : loaded) total += sum;
    }
    shared.scaled[ThreadIndex() / kLoraRankTile][rank] = Narrow<T>(total * work.adapter.scale);
    SyncBlock();
  }

  static DEVICE void Multiply(const Shared& shared, const Quad (&b)[kGroups][4],
                              Octet (&out)[2][kGroups]) {
    const Quad upper = reinterpret_cast<const Quad*>(shared.scaled[Lane() / 4])[Lane() % 4];
    const Quad lower = reinterpret_cast<const Quad*>(shared.scaled[8 + Lane() / 4])[Lane() % 4];
    const uint32_t left[] = {upper.low, lower.low, upper.high, lower.high};
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i) {
      float* of_upper = &out[0][i / 4].at[i % 4 * 2];
      float* of_lower = &out[1][i / 4].at[i % 4 * 2];
      float sums[] = {of_upper[0], of_upper[1], of_lower[0], of_lower[1]};
      Mma<T>(sums, left, b[i / 4][i % 4].low, b[i / 4][i % 4].high);
      of_upper[0] = sums[0];
      of_upper[1] = sums[1];
      of_lower[0] = sums[2];
      of_lower[1] = sums[3];
    }
  }

  // Calls visit(half, group, address, count) for each of the lane's octets that has any outputs.
  // `count` is as for LoadOctet.
  template <typename Out, typename Visit>
  static DEVICE void ForEachOctet(const Params& p, const Work<T>& work, const int (&tokens)[2],
                                  Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const int token = tokens[i / kGroups];
      const int column = OctetColumn(i % kGroups);
      if (token < 0 || column >= work.piece.columns) continue;
      visit(i / kGroups, i % kGroups, RowOf<Out>(p.out, token) + work.piece.column + column,
            work.piece.columns - column);
    }
  }

  // Works likewise, with addresses of the type that `out` has.
  template <typename Visit>
  static DEVICE void ForEachOctetOfAnyType(const Params& p, const Work<T>& work,
                                           const int (&tokens)[2], Visit visit) {
    if (!kWholeChunks && p.out.dtype == DType::kF32) {
      ForEachOctet<float>(p, work, tokens, visit);
    } else {
      ForEachOctet<T>(p, work, tokens, visit);
    }
  }

  // Loads the lane's outputs, and calls `meanwhile`. Whole chunks are widened only after that call,
  // so that its loads and theirs are in flight together.
  template <typename Meanwhile>
  static DEVICE void LoadOutputs(const Params& p, const Work<T>& work, const int (&tokens)[2],
                                 Octet (&out)[2][kGroups], Meanwhile meanwhile) {
    if constexpr (kWholeChunks) {
      Chunk chunks[2][kGroups] = {};
      ForEachOctet<T>(p, work, tokens, [&](int half, int group, const T* from, int /*count*/) {
        chunks[half][group] = LoadOnce(reinterpret_cast<const Chunk*>(from));
      });
      meanwhile();
#pragma unroll
      for (int i = 0; i < 8 * kGroups; ++i) {
        const Pair pair = Unpack<T>(chunks[i / 4 % 2][i / 8].words[i % 4]);
        out[i / 4 % 2][i / 8].at[i % 4 * 2] = pair.low;
        out[i / 4 % 2][i / 8].at[i % 4 * 2 + 1] = pair.high;
      }
    } else {
      ForEachOctetOfAnyType(p, work, tokens, [&](int half, int group, const auto* from, int count) {
        out[half][group] = LoadOctet(from, count);
      });
      meanwhile();
    }
  }

  static DEVICE void Run(const Params& p, Shared& shared) {
    const Work<T> work(p.operands, BlockIndex());
    const int rank_tiles = work.count > 0 ? work.adapter.rank_tiles : 0;
    const bool has_outputs = Warp() * kWarpOutputs < work.piece.columns;
    const int tokens[] = {work.Token(Lane() / 4), work.Token(8 + Lane() / 4)};
    const int own_token = work.Token(ThreadIndex() / kLoraRankTile);
    Quad b[kGroups][4] = {};
    if (rank_tiles > 0 && has_outputs) LoadWeights(work, 0, b);
    AwaitPreviousKernel();
    if (rank_tiles == 0) return;
    Octet out[2][kGroups] = {};
    LoadOutputs(p, work, tokens, out, [&] { ShareSums(p.operands, work, own_token, 0, shared); });
    if (has_outputs) Multiply(shared, b, out);
    for (int rank_tile = 1; rank_tile < rank_tiles; ++rank_tile) {
      SyncBlock();
      ShareSums(p.operands, work, own_token, rank_tile, shared);
      if (!has_outputs) continue;
      LoadWeights(work, rank_tile, b);
      Multiply(shared, b, out);
    }
    ForEachOctetOfAnyType(p, work, tokens, [&](int half, int group, auto* to, int count) {
      StoreOctet(to, kWholeChunks ? kOctet : count, out[half][group]);
    });
  }
};

}  // namespace

void AddLoraKernels(KernelTable& table) {
  AddHalves<Shrink>(table);
  Add<Expand<Bf16, false>>(table, "/bfloat16");
  Add<Expand<F16, false>>(table, "/float16");
  Add<Expand<Bf16, true>>(table, "/bfloat16/chunks");
  Add<Expand<F16, true>>(table, "/float16/chunks");
}

}  // namespace shardwell::cuda
