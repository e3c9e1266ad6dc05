#include "kernels/cpu/matmul.h"

#include <algorithm>
#include <cstdint>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {
namespace {

constexpr int kWidth = 2 * kLanes;
// Two accumulators a row, and four registers left for weights, an input and a mask.
constexpr int kTileRows = kRegisters == 32 ? 12 : 6;
// A block's inputs (192 KiB at most) stay in a 512 KiB L2 cache while the panels stream past.
constexpr int kBlockRows = 96;
constexpr int kBlockInputs = 576;

// How many panels a tile of `rows` rows takes at once.
constexpr int Abreast(int rows) { return rows == 1 ? 4 : std::min(2, kTileRows / rows); }

// Where one tile reads and writes.
template <typename T>
struct Tile {
  const float* in;
  size_t in_stride;
  const T* weights;
  size_t panel_stride;
  int depth;
  const float* start;  // What the sums start from: the bias, or the sums so far.
  size_t start_stride;
  float* out;
  size_t out_stride;
  // Weights that will be needed next. The tile fetches `fetch_step` bytes of them per input.
  const char* fetch;
  size_t fetch_step;
};

template <typename T>
HWY_INLINE void LoadPanelRow(const T* from, Vec& low, Vec& high) {
  if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    const hn::RebindToUnsigned<Floats> words;
    const auto pairs = hn::Load(words, reinterpret_cast<const uint32_t*>(from));
    low = hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs));
    high = hn::BitCast(kFloats, hn::And(pairs, hn::Set(words, 0xFFFF0000U)));
  } else {
    low = LoadAsFloats(from);
    high = LoadAsFloats(from + kLanes);
  }
}

template <typename T, int kRows, int kPanels>
HWY_NOINLINE void MultiplyTile(const Tile<T>& tile) {
  Vec sums[kRows][2 * kPanels];
  HWY_UNROLL(16)
  for (int r = 0; r < kRows; ++r) {
    hwy::Prefetch(tile.out + r * tile.out_stride);
    HWY_UNROLL(16)
    for (size_t v = 0; v < 2 * kPanels; ++v) {
      sums[r][v] = hn::LoadU(kFloats, tile.start + r * tile.start_stride + v * kLanes);
    }
  }
  const float* in = tile.in;
  const T* weights = tile.weights;
  const char* fetch = tile.fetch;
  const size_t in_stride = tile.in_stride;
  const size_t panel_stride = tile.panel_stride;
  const size_t fetch_step = tile.fetch_step;
  for (const float* end = in + tile.depth; in < end; ++in, weights += kWidth, fetch += fetch_step) {
    HWY_UNROLL(16)
    for (size_t p = 0; p < kPanels; ++p) {
      hwy::Prefetch(fetch + p * panel_stride * sizeof(T));
      Vec low;
      Vec high;
      LoadPanelRow(weights + p * panel_stride, low, high);
      // Where the registers are full, the compiler must not keep the inputs for the next panel: it
      // would put a sum on the stack to do so.
      if constexpr (kPanels > 1 && kRows * kPanels == kTileRows) asm volatile("" : "+r"(in));
      HWY_UNROLL(16)
      for (int r = 0; r < kRows; ++r) {
        const Vec input = hn::Set(kFloats, in[r * in_stride]);
        sums[r][2 * p] = hn::MulAdd(input, low, sums[r][2 * p]);
        sums[r][2 * p + 1] = hn::MulAdd(input, high, sums[r][2 * p + 1]);
      }
    }
  }
  HWY_UNROLL(16)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(16)
    for (size_t v = 0; v < 2 * kPanels; ++v) {
      hn::StoreU(sums[r][v], kFloats, tile.out + r * tile.out_stride + v * kLanes);
    }
  }
}

template <typename T>
void MultiplyWholePanel(const Tile<T>& tile, int rows) {
  WithCount<kTileRows>(rows, [&](auto count) HWY_ATTR { MultiplyTile<T, count(), 1>(tile); });
}

// One panel, of which only `columns` outputs may exist.
template <typename T>
void MultiplyPanel(const Tile<T>& tile, int rows, int columns) {
  if (columns == kWidth) return MultiplyWholePanel(tile, rows);
  float sums[kTileRows][kWidth] = {};
  for (int r = 0; r < rows; ++r) std::copy_n(tile.start + r * tile.start_stride, columns, sums[r]);
  Tile<T> padded = tile;
  padded.start = padded.out = sums[0];
  padded.start_stride = padded.out_stride = kWidth;
  MultiplyWholePanel(padded, rows);
  for (int r = 0; r < rows; ++r) std::copy_n(sums[r], columns, tile.out + r * tile.out_stride);
}

// The tile at row 0 of `panel`, over the inputs in `depth`.
template <typename T>
Tile<T> TileAt(View in, const PackedMatrix& matrix, View out, size_t panel, Range depth) {
  const T* weights = static_cast<const T*>(matrix.data.get()) + panel * matrix.PanelElements() +
                     size_t{1} * depth.begin * kWidth;
  float* sums = out.Row(0) + panel * kWidth;
  return {.in = in.Row(0) + depth.begin,
          .in_stride = in.stride,
          .weights = weights,
          .panel_stride = matrix.PanelElements(),
          .depth = depth.size(),
          .start = depth.begin == 0 ? &matrix.bias[panel * kWidth] : sums,
          .start_stride = depth.begin == 0 ? 0 : out.stride,
          .out = sums,
          .out_stride = out.stride};
}

// Few rows: each weight is used once, so memory sets the pace. It is read faster as several streams
// than as one, so as many panels go abreast as the registers allow.
template <typename T>
void MultiplyStreaming(View in, const PackedMatrix& matrix, View out, Range panels) {
  constexpr size_t kFetchAheadBytes = 2048;  // Over all the streams.
  for (int panel = panels.begin; panel < panels.end;) {
    const int whole = std::min(panels.end, out.cols / kWidth) - panel;
    const int abreast = whole >= Abreast(in.rows) ? Abreast(in.rows) : 1;
    Tile<T> tile = TileAt<T>(in, matrix, out, panel, {0, in.cols});
    tile.fetch = reinterpret_cast<const char*>(tile.weights) + kFetchAheadBytes / abreast;
    tile.fetch_step = kWidth * sizeof(T);
    if (abreast == 1) {
      MultiplyPanel(tile, in.rows, std::min(kWidth, out.cols - panel * kWidth));
    } else {
      WithCount<kTileRows / 2>(
          in.rows, [&](auto rows) HWY_ATTR { MultiplyTile<T, rows(), Abreast(rows())>(tile); });
    }
    panel += abreast;
  }
}

// Many rows: the tiles over one piece of a panel share the work of fetching the next.
template <typename T>
void MultiplyBlocked(View in, const PackedMatrix& matrix, View out, Range panels) {
  const int tiles = CeilDiv(in.rows, kTileRows);
  // A few rows' inputs fit in the cache whole, and whole panels make one stream.
  const int pieces = CeilDiv(in.cols, kBlockInputs * (kBlockRows / in.rows));
  const size_t fetch_step = CeilDiv<size_t>(kWidth * sizeof(T), tiles);
  for (int piece = 0; piece < pieces; ++piece) {
    const Range depth{in.cols * piece / pieces, in.cols * (piece + 1) / pieces};
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      Tile<T> tile = TileAt<T>(in, matrix, out, panel, depth);
      tile.fetch = reinterpret_cast<const char*>(tile.weights + tile.panel_stride);
      tile.fetch_step = fetch_step;
      for (int t = 0; t < tiles; ++t) {
        const int rows = (in.rows + t) / tiles;
        MultiplyPanel(tile, rows, std::min(kWidth, out.cols - panel * kWidth));
        tile.in += rows * tile.in_stride;
        tile.start += rows * tile.start_stride;
        tile.out += rows * tile.out_stride;
        tile.fetch += tile.depth * fetch_step;
      }
    }
  }
}

}  // namespace

int Width() { return kWidth; }

void Multiply(View in, const PackedMatrix& matrix, View out, ThreadPool& pool) {
  constexpr int kTasksPerThread = 6;
  const int blocks = CeilDiv(in.rows, kBlockRows);
  const int wanted = CeilDiv(pool.threads() == 1 ? 1 : pool.threads() * kTasksPerThread, blocks);
  const int panels_per_task =
      RoundUp(CeilDiv(matrix.panels(), wanted), Abreast(std::min(in.rows, kTileRows)));
  const int tasks_per_block = CeilDiv(matrix.panels(), panels_per_task);
  const int block_rows = RoundUp(CeilDiv(in.rows, blocks), kTileRows);
  pool.Run(CeilDiv(in.rows, block_rows) * tasks_per_block, [&](int task, int /*thread*/) HWY_ATTR {
    const int first_row = task / tasks_per_block * block_rows;
    const int first_panel = task % tasks_per_block * panels_per_task;
    const Range rows{first_row, std::min(first_row + block_rows, in.rows)};
    const Range panels{first_panel, std::min(first_panel + panels_per_task, matrix.panels())};
    WithType(matrix.dtype, [&]<typename T>(T* /*type*/) HWY_ATTR {
      if (rows.size() <= kTileRows) {
        MultiplyStreaming<T>(in.Rows(rows), matrix, out.Rows(rows), panels);
      } else {
        MultiplyBlocked<T>(in.Rows(rows), matrix, out.Rows(rows), panels);
      }
    });
  });
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(Width);
HWY_EXPORT(Multiply);

int PanelWidth() { return HWY_DYNAMIC_DISPATCH(Width)(); }

void MatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(Multiply)(in, weights, out, pool);
}

}  // namespace shardwell::cpu
#endif
