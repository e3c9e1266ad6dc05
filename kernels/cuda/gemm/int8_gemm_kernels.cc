// The GEMM kernels for 8-bit weights. The weights stay 8 bits as far as the registers, where they
// are converted to the activations' type, which holds them exactly. Each output's scale is applied
// to its fp32 sum.
//
// The weights are Mma's left operand. The inputs are taken in *runs* of 64, of which a lane takes
// 16 consecutive ones. That is not Mma's own order along k, but the weights and the activations are
// permuted alike, so the same pairs are multiplied. Below, g is Lane() / 4, as in Mma.
#include "kernels/cuda/gemm/int8_params.h"
#include "kernels/cuda/gemm/tiles.h"
#include "kernels/cuda/runtime/kernel.h"
#include "kernels/cuda/runtime/swizzled.h"

namespace shardwell::cuda {
namespace {

// The chunks that one output's weights take in a run. A row of activations takes twice as many.
constexpr int kRunChunks = kRowAlignment / sizeof(Chunk);

struct alignas(8) HalfChunk {
  uint32_t words[2];
};

// Converts the two low bytes of `word`, which are int8 values, to a packed pair of T. The XOR adds
// 128 to a byte and makes it the mantissa bits of 2^23 or 2^15 that count ones. Subtracting both
// offsets leaves the value. A conversion instruction would run at a quarter of the rate, or less.
template <typename T>
DEVICE uint32_t WidenPair(uint32_t word) {
  return Pack<T>(FloatOf((word & 0x00FF) ^ 0x4B000080) - (0x1p23F + 128),
                 FloatOf((word & 0xFF00) ^ 0x47008000) - (0x1p15F + 128));
}

// Makes Mma's left operand from four weights of output g, in `upper`, and four of output g + 8.
template <typename T>
DEVICE void WidenWeights(uint32_t upper, uint32_t lower, uint32_t (&a)[4]) {
  a[0] = WidenPair<T>(upper);
  a[1] = WidenPair<T>(lower);
  a[2] = WidenPair<T>(upper >> 16);
  a[3] = WidenPair<T>(lower >> 16);
}

// The epilogue for one output column: it applies the scale and the bias to a sum, and stores it.
template <typename T>
class Epilogue {
 public:
  Epilogue() = default;
  DEVICE Epilogue(const Int8Product& p, int expert, int index)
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

// The counterpart of SmallGemm in small_gemm_kernels.cc, for kTiles tiles of eight rows. The inputs
// are dealt to the warps in slices of two runs, which is a cache line of weights.
template <typename T, int kTiles>
struct SmallInt8Gemm {
  using Params = SmallInt8GemmParams;
  using AwaitsInRun = void;
  // A multiprocessor should hold this many thread blocks.
  static constexpr int kBlocks = 2;
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * kLanes;
  static constexpr int kSliceChunks = 2 * kRunChunks;
  // The number of chunks of one output's weights that a lane has in flight.
  static constexpr int kLoads = 4;
  struct Shared {
    float sums[kWarps][8 * kTiles][kSmallGemmOutputs];
  };

  // Returns the chunk that this lane reads in its load number `load`, if the warp's next slice
  // starts at chunk `first`.
  static DEVICE int ChunkOf(int first, int load) {
    return first + load / 2 * kWarps * kSliceChunks + load % 2 * kRunChunks + Lane() % 4;
  }

  // Loads the lane's next weights of outputs g and g + 8, with zeros past their `chunks` chunks.
  static DEVICE void Load(const Chunk* weights, int chunks, int first, Chunk (&w)[kLoads][2]) {
#pragma unroll
    for (int i = 0; i < 2 * kLoads; ++i) {
      const int chunk = ChunkOf(first, i / 2);
      const int output = i % 2 * 8 + Lane() / 4;
      w[i / 2][i % 2] = chunk < chunks ? LoadOnce(weights + (output * chunks + chunk)) : Chunk{};
    }
  }

  // Multiplies chunk number `chunk` of the two outputs' weights by the matching activations, and
  // adds the products to `sums`.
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
    const Epilogue<T> output(p, 0, first_output + column);
    int first = Warp() * kSliceChunks;
    // The first weights are loaded while the previous kernel may still be running.
    Chunk w[kLoads][2];
    Load(weights, chunks, first, w);
    AwaitPreviousKernel();
    float sums[kTiles][4] = {};
    while (true) {
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        Multiply(w[load], p.in, chunks, ChunkOf(first, load), sums);
      }
      first += kLoads / 2 * kWarps * kSliceChunks;
      if (first >= chunks) break;
      Load(weights, chunks, first, w);
    }
    // The warps' sums meet in shared memory, where one thread adds up each element of the output.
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

// The counterpart of TiledGemm in tiled_gemm_kernels.cc, for any number of rows of one matrix or of
// all experts. A result is one chain of Mma along the inputs, whatever the tile's size, so its bits
// do not depend on the batch.
template <typename T, bool kTall>
class TiledInt8Gemm {
  using Layout = Swizzled<kRowAlignment>;
  static constexpr int kRows = ExpertTileRows(kTall);
  static constexpr int kOutputs = ExpertTileOutputs(kTall);
  static constexpr int kStages = kTall ? 3 : 8;
  // The warps form a grid that is four wide, and one high for a short tile or two for a tall one.
  // Each warp has kGroups groups of 16 outputs, and kBands bands of 8 rows.
  static constexpr int kGroups = kOutputs / 4 / 16;
  static constexpr int kBands = kTall ? 8 : 2;
  using Sums = float[kGroups][kBands][4];

  // One stage of the cp.async pipeline, which holds one run of inputs. The weights are not
  // swizzled, since a warp's lanes read consecutive chunks of them. Reading half a chunk at a time
  // causes two-way bank conflicts.
  struct Stage {
    Chunk rows[kRows * Layout::kChunks];
    Chunk weights[kOutputs * kRunChunks];
  };

 public:
  using Params = TiledInt8GemmParams;
  static constexpr int kThreads = kTall ? 256 : 128;
  // A multiprocessor should hold this many thread blocks.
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
    const int runs = chunks / kRunChunks;
    const auto* rows = reinterpret_cast<const Chunk*>(RowOf<T>(p.in, tile.first_row));
    const Chunk* weights = static_cast<const Chunk*>(p.weights) +
                           (int64_t{tile.expert} * p.outputs + first_output) * chunks;
    // A group is committed even past the last run, so that AwaitCopyGroups counts alike throughout.
    const auto load = [&](int run) {
      if (run < runs) {
        Stage& stage = shared.stages[run % kStages];
        LoadActivations(stage, rows + run * Layout::kChunks, tile.rows, 2 * chunks);
        LoadWeights(stage, weights + run * kRunChunks, p.outputs - first_output, chunks);
      }
      GroupCopies();
    };
    for (int run = 0; run < kStages - 1; ++run) load(run);
    Sums sums = {};
    for (int run = 0; run < runs; ++run) {
      AwaitCopyGroups<kStages - 2>();
      SyncBlock();
      load(run + kStages - 1);
      if (FirstRow() < tile.rows) Multiply(shared.stages[run % kStages], tile.rows, sums);
    }
    Write(p, tile, first_output, sums);
  }

 private:
  // These return the first row and the first output of this warp's part of the tile.
  static DEVICE int FirstRow() { return Warp() / 4 * 8 * kBands; }
  static DEVICE int FirstColumn() { return Warp() % 4 * 16 * kGroups; }

  // LoadActivations and LoadWeights start to copy one run of inputs to a stage, for each row of
  // activations or for each output's weights. Rows from `valid_rows` on become zeros, and Min keeps
  // their unread source address in bounds. `stride` is in chunks of 16 bytes.
  static DEVICE void LoadActivations(Stage& stage, const Chunk* from, int valid_rows, int stride) {
    const int own_row = ThreadIndex() / Layout::kChunks;
    const int chunk = ThreadIndex() % Layout::kChunks;
    const uint32_t first = Layout::Address(SharedAddress(stage.rows), own_row, chunk);
#pragma unroll
    for (int pass_start = 0; pass_start < kRows; pass_start += kThreads / Layout::kChunks) {
      const int row = pass_start + own_row;
      CopyAsync(Layout::Step(first, pass_start, 0),
                from + (Min(row, valid_rows - 1) * stride + chunk), row < valid_rows);
    }
  }

  static DEVICE void LoadWeights(Stage& stage, const Chunk* from, int valid_rows, int stride) {
#pragma unroll
    for (int pass_start = 0; pass_start < kOutputs * kRunChunks; pass_start += kThreads) {
      const int at = pass_start + ThreadIndex();
      const int row = at / kRunChunks;
      CopyAsync(SharedAddress(&stage.weights[at]),
                from + (Min(row, valid_rows - 1) * stride + at % kRunChunks), row < valid_rows);
    }
  }

  // Adds the products of one stage to the warp's sums.
  static DEVICE void Multiply(const Stage& stage, int valid_rows, Sums& sums) {
    // Unrolled, the two halves together need more registers than there are.
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const auto* lane_weights = reinterpret_cast<const HalfChunk*>(stage.weights) +
                                 (2 * (FirstColumn() * kRunChunks + Lane()) + half);
      uint32_t a[kGroups][2][4];
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const HalfChunk upper = lane_weights[16 * group * 2 * kRunChunks];
        const HalfChunk lower = lane_weights[(16 * group + 8) * 2 * kRunChunks];
        WidenWeights<T>(upper.words[0], lower.words[0], a[group][0]);
        WidenWeights<T>(upper.words[1], lower.words[1], a[group][1]);
      }
      const Chunk* rows =
          &stage.rows[Layout::Index(FirstRow() + Lane() / 4, Lane() % 4 * 2 + half)];
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        // Skip the last four bands if they have no rows. The branch also keeps ptxas from loading
        // all bands at once, for which it would spill registers.
        if (band == 4 && FirstRow() + 8 * band >= valid_rows) break;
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

  // Scales the warp's sums, and stores those that lie inside the output.
  static DEVICE void Write(const Int8Product& p, ExpertTile tile, int first_output,
                           const Sums& sums) {
    const int first = first_output + FirstColumn() + Lane() / 4;
    if (first >= p.outputs) return;
    Epilogue<T> outputs[2 * kGroups];
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) outputs[i] = Epilogue<T>(p, tile.expert, first + 8 * i);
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

// Registers all the kernels for activations of type T.
template <typename T>
void AddVariants(KernelTable& table, const std::string& type) {
  Add<SmallInt8Gemm<T, 1>>(table, type + "/8");
  Add<SmallInt8Gemm<T, 2>>(table, type + "/16");
  Add<TiledInt8Gemm<T, false>>(table, type + "/short");
  Add<TiledInt8Gemm<T, true>>(table, type + "/tall");
}

}  // namespace

void AddInt8GemmKernels(KernelTable& table) {
  AddVariants<Bf16>(table, "/bfloat16");
  AddVariants<F16>(table, "/float16");
}

}  // namespace shardwell::cuda
