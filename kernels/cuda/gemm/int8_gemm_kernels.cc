// Products with 8-bit weights. These stay 8 bits as far as the registers, where they become the
// activations' type, which holds them exactly. A row's scale is applied to its fp32 sum.
//
// The weights are Mma's first factor. Of each run of 64 inputs a lane takes 16 neighbours, which is
// not the order that Mma names them in; but the weights and the rows are permuted alike.
#include "kernels/cuda/gemm/int8_params.h"
#include "kernels/cuda/gemm/tiles.h"
#include "kernels/cuda/runtime/kernel.h"
#include "kernels/cuda/runtime/swizzled.h"

namespace shardwell::cuda {
namespace {

// The chunks of weights in a run. A row of activations has two for each.
constexpr int kRunChunks = kRowAlignment / sizeof(Chunk);

struct alignas(8) HalfChunk {
  uint32_t words[2];
};

// The two low bytes of `word`. Each is made unsigned, and put where a float's bits count ones: a
// conversion from an integer runs at a quarter of the rate of that, or less.
template <typename T>
DEVICE uint32_t WidenPair(uint32_t word) {
  return Pack<T>(FloatOf((word & 0x00FF) ^ 0x4B000080) - (0x1p23F + 128),
                 FloatOf((word & 0xFF00) ^ 0x47008000) - (0x1p15F + 128));
}

// Four weights of output g and four of output g + 8, as Mma takes them.
template <typename T>
DEVICE void WidenWeights(uint32_t upper, uint32_t lower, uint32_t (&a)[4]) {
  a[0] = WidenPair<T>(upper);
  a[1] = WidenPair<T>(lower);
  a[2] = WidenPair<T>(upper >> 16);
  a[3] = WidenPair<T>(lower >> 16);
}

// What turns an output's sums into its results.
template <typename T>
class Output {
 public:
  Output() = default;
  DEVICE Output(const Int8Product& p, int expert, int index)
      : index_(index),
        scale_(p.scales[expert * p.outputs + index]),
        bias_(p.bias != nullptr ? Widen(static_cast<const T*>(p.bias)[index]) : 0) {}

  DEVICE void Write(const View& out, int row, float sum) const {
    const float result = fmaf(sum, scale_, bias_);
    if (out.dtype == DType::kF32) {
      RowOf<float>(out, row)[index_] = result;
    } else {
      RowOf<T>(out, row)[index_] = Narrow<T>(result);
    }
  }

 private:
  int index_;
  float scale_;
  float bias_;
};

// As SmallGemm, for kTiles tiles of eight rows. The warps take turns at the inputs, two runs at a
// time, which is a cache line of weights.
template <typename T, int kTiles>
struct SmallInt8Gemm {
  using Params = SmallInt8GemmParams;
  using AwaitsInRun = void;
  static constexpr int kBlocks = 2;
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * kLanes;
  static constexpr int kTurnChunks = 2 * kRunChunks;
  // The chunks of an output that a lane has in flight.
  static constexpr int kLoads = 4;
  struct Shared {
    float sums[kWarps][8 * kTiles][kSmallGemmOutputs];
  };

  static DEVICE int ChunkOf(int first, int load) {
    return first + load / 2 * kWarps * kTurnChunks + load % 2 * kRunChunks + Lane() % 4;
  }

  // Of outputs g and g + 8, with zeros past their ends.
  static DEVICE void Load(const Chunk* weights, int chunks, int first, Chunk (&w)[kLoads][2]) {
#pragma unroll
    for (int i = 0; i < 2 * kLoads; ++i) {
      const int chunk = ChunkOf(first, i / 2);
      const int output = i % 2 * 8 + Lane() / 4;
      w[i / 2][i % 2] = chunk < chunks ? LoadOnce(weights + (output * chunks + chunk)) : Chunk{};
    }
  }

  static DEVICE void Multiply(const Chunk (&w)[2], const View& in, int chunks, int chunk,
                              float (&sums)[kTiles][4]) {
    Chunk x[kTiles][2] = {};
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const int row = 8 * tile + Lane() / 4;
      if (row >= in.rows || chunk >= chunks) continue;
      const Chunk* from = static_cast<const Chunk*>(in.data) + 2 * (row * chunks + chunk);
      x[tile][0] = from[0];
      x[tile][1] = from[1];
    }
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      uint32_t a[4];
      WidenWeights<T>(w[0].words[word], w[1].words[word], a);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const Chunk& b = x[tile][word / 2];
        Mma<T>(sums[tile], a, b.words[word % 2 * 2], b.words[word % 2 * 2 + 1]);
      }
    }
  }

  static DEVICE void Run(const Params& params, Shared& shared) {
    const Int8Product& p = params.product;
    const int chunks = static_cast<int>(p.in.stride / sizeof(Chunk));
    const int first_output = BlockIndex() * kSmallGemmOutputs;
    const Chunk* weights = static_cast<const Chunk*>(p.weights) + int64_t{first_output} * chunks;
    const int column = ThreadIndex() % kSmallGemmOutputs;
    const Output<T> output(p, 0, first_output + column);
    int first = Warp() * kTurnChunks;
    Chunk w[kLoads][2];
    Load(weights, chunks, first, w);
    AwaitPreviousKernel();
    float sums[kTiles][4] = {};
    while (true) {
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        Multiply(w[load], p.in, chunks, ChunkOf(first, load), sums);
      }
      first += kLoads / 2 * kWarps * kTurnChunks;
      if (first >= chunks) break;
      Load(weights, chunks, first, w);
    }
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) {
      const int row = i / 4 * 8 + Lane() % 4 * 2 + i % 2;
      shared.sums[Warp()][row][i / 2 % 2 * 8 + Lane() / 4] = sums[i / 4][i % 4];
    }
    SyncBlock();
    const int row = ThreadIndex() / kSmallGemmOutputs;
    if (row >= p.in.rows) return;
    float sum = 0;
#pragma unroll
    for (const auto& part : shared.sums) sum += part[row][column];
    output.Write(p.out, row, sum);
  }
};

// For any number of rows, of one matrix or of all experts. A result is one chain of Mma along the
// inputs, whatever the tile, so its bits do not depend on the batch.
template <typename T, bool kTall>
class TiledInt8Gemm {
  using Layout = Swizzled<kRowAlignment>;
  static constexpr int kRows = ExpertTileRows(kTall);
  static constexpr int kOutputs = ExpertTileOutputs(kTall);
  static constexpr int kStages = kTall ? 3 : 8;
  // Four warps side by side, in one row or two. Each has groups of 16 outputs and bands of 8 rows.
  static constexpr int kGroups = kOutputs / 4 / 16;
  static constexpr int kBands = kTall ? 8 : 2;
  using Sums = float[kGroups][kBands][4];

  // One run of inputs. A warp's lanes read neighbouring chunks of weights. Where they read half a
  // chunk at a time, two lanes meet in each bank.
  struct Stage {
    Chunk rows[kRows * Layout::kChunks];
    Chunk weights[kOutputs * kRunChunks];
  };

 public:
  using Params = TiledInt8GemmParams;
  static constexpr int kThreads = kTall ? 256 : 128;
  static constexpr int kBlocks = 2;
  struct Shared {
    Stage stages[kStages];
  };

  static DEVICE void Run(const Params& params, Shared& shared) {
    const Int8Product& p = params.product;
    const auto [tile, first_output] =
        TileOfBlock(params.grid, p.in.rows, kRows, p.outputs, kOutputs);
    if (tile.rows <= 0) return;
    const int chunks = static_cast<int>(p.in.stride / sizeof(Chunk));
    const int steps = chunks / kRunChunks;
    const auto* rows = reinterpret_cast<const Chunk*>(RowOf<T>(p.in, tile.first_row));
    const Chunk* weights = static_cast<const Chunk*>(p.weights) +
                           (int64_t{tile.expert} * p.outputs + first_output) * chunks;
    const auto load = [&](int step) {
      if (step < steps) {
        Stage& stage = shared.stages[step % kStages];
        LoadRows(stage, rows + step * Layout::kChunks, tile.rows, 2 * chunks);
        LoadWeights(stage, weights + step * kRunChunks, p.outputs - first_output, chunks);
      }
      GroupCopies();
    };
    for (int step = 0; step < kStages - 1; ++step) load(step);
    Sums sums = {};
    for (int step = 0; step < steps; ++step) {
      AwaitCopyGroups<kStages - 2>();
      SyncBlock();
      load(step + kStages - 1);
      if (FirstRow() < tile.rows) Multiply(shared.stages[step % kStages], tile.rows, sums);
    }
    Write(p, tile, first_output, sums);
  }

 private:
  static DEVICE int FirstRow() { return Warp() / 4 * 8 * kBands; }
  static DEVICE int FirstColumn() { return Warp() % 4 * 16 * kGroups; }

  // In both, the rows from `real` on become zeros.
  static DEVICE void LoadRows(Stage& stage, const Chunk* from, int real, int stride) {
    const int own_row = ThreadIndex() / Layout::kChunks;
    const int chunk = ThreadIndex() % Layout::kChunks;
    const uint32_t first = Layout::Address(SharedAddress(stage.rows), own_row, chunk);
#pragma unroll
    for (int sweep = 0; sweep < kRows; sweep += kThreads / Layout::kChunks) {
      const int row = sweep + own_row;
      CopyAsync(Layout::Step(first, sweep, 0), from + (Min(row, real - 1) * stride + chunk),
                row < real);
    }
  }

  static DEVICE void LoadWeights(Stage& stage, const Chunk* from, int real, int stride) {
#pragma unroll
    for (int sweep = 0; sweep < kOutputs * kRunChunks; sweep += kThreads) {
      const int at = sweep + ThreadIndex();
      const int row = at / kRunChunks;
      CopyAsync(SharedAddress(&stage.weights[at]),
                from + (Min(row, real - 1) * stride + at % kRunChunks), row < real);
    }
  }

  static DEVICE void Multiply(const Stage& stage, int real, Sums& sums) {
    // Unrolled, the two halves together need more registers than there are.
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const auto* own = reinterpret_cast<const HalfChunk*>(stage.weights) +
                        (2 * (FirstColumn() * kRunChunks + Lane()) + half);
      uint32_t a[kGroups][2][4];
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const HalfChunk upper = own[16 * group * 2 * kRunChunks];
        const HalfChunk lower = own[(16 * group + 8) * 2 * kRunChunks];
        WidenWeights<T>(upper.words[0], lower.words[0], a[group][0]);
        WidenWeights<T>(upper.words[1], lower.words[1], a[group][1]);
      }
      const Chunk* rows =
          &stage.rows[Layout::Index(FirstRow() + Lane() / 4, Lane() % 4 * 2 + half)];
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        // This also keeps ptxas from loading all bands at once, for which it would spill.
        if (band == 4 && FirstRow() + 8 * band >= real) break;
        const Chunk b = rows[8 * band * Layout::kChunks];
#pragma unroll
        for (int i = 0; i < 2 * kGroups; ++i) {
          const int group = i % kGroups;
          const int part = i / kGroups;
          Mma<T>(sums[group][band], a[group][part], b.words[2 * part], b.words[2 * part + 1]);
        }
      }
    }
  }

  static DEVICE void Write(const Int8Product& p, ExpertTile tile, int first_output,
                           const Sums& sums) {
    const int first = first_output + FirstColumn() + Lane() / 4;
    if (first >= p.outputs) return;
    Output<T> outputs[2 * kGroups];
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) outputs[i] = Output<T>(p, tile.expert, first + 8 * i);
#pragma unroll
    for (int r = 0; r < 2 * kBands; ++r) {
      const int row = FirstRow() + r / 2 * 8 + Lane() % 4 * 2 + r % 2;
      if (row >= tile.rows) continue;
#pragma unroll
      for (int i = 0; i < 2 * kGroups; ++i) {
        outputs[i].Write(p.out, tile.first_row + row, sums[i / 2][r / 2][i % 2 * 2 + r % 2]);
      }
    }
  }
};

template <typename T>
void AddFor(KernelTable& table, const std::string& type) {
  Add<SmallInt8Gemm<T, 1>>(table, type + "/8");
  Add<SmallInt8Gemm<T, 2>>(table, type + "/16");
  Add<TiledInt8Gemm<T, false>>(table, type + "/short");
  Add<TiledInt8Gemm<T, true>>(table, type + "/tall");
}

}  // namespace

void AddInt8GemmKernels(KernelTable& table) {
  AddFor<Bf16>(table, "/bfloat16");
  AddFor<F16>(table, "/float16");
}

}  // namespace shardwell::cuda
