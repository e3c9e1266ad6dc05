// How a product is cut into tiles and shared among threads, whatever its arithmetic. A Kernel has:
//
//   Input, Weight  the types of one step of a row's inputs, and of a panel's elements
//   Sum            a vector of running sums, for kLanes outputs
//   kStepInputs    how many inputs a step takes
//   kRunSteps      how many steps a Sum may take before it must be finished, or 0 for any number
//   Start, Finish  a Sum's first value, and the outputs that it comes to
//   Load, MulAdd   one step of a panel, and its product with one step of a row
#if defined(SHARDWELL_KERNELS_CPU_MATMUL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDWELL_KERNELS_CPU_MATMUL_INL_H_
#undef SHARDWELL_KERNELS_CPU_MATMUL_INL_H_
#else
#define SHARDWELL_KERNELS_CPU_MATMUL_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/cpu/packed_matrix.h"
#include "kernels/cpu/simd-inl.h"
#include "kernels/cpu/thread_pool.h"

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

inline constexpr int kWidth = 2 * kLanes;
// Two accumulators a row, and four registers left for weights, an input and a mask.
inline constexpr int kTileRows = kRegisters == 32 ? 12 : 6;
// A block's inputs (216 KiB at most) stay in a 512 KiB L2 cache while the panels stream past.
inline constexpr int kBlockRows = 96;
inline constexpr int kBlockSteps = 576;

// How many panels a tile of `rows` rows takes at once.
constexpr int Abreast(int rows) { return rows == 1 ? 4 : std::min(2, kTileRows / rows); }

// The left side of a product.
template <typename Input>
struct Rows {
  const Input* data;
  size_t stride;
  const float* scales = nullptr;  // For each run of each row, if the kernel has runs.
  size_t scale_stride = 0;

  Rows From(size_t row) const {
    return {data + row * stride, stride, scales + row * scale_stride, scale_stride};
  }
};

// Calls `round(row, its pairs)` for each row of `in`. It may write whole vectors.
template <typename Round>
Rows<int32_t> RoundRows(View in, ThreadPool& pool, std::vector<int32_t>& pairs,
                        const Round& round) {
  constexpr int kTaskInputs = 8192;
  // An odd number of cache lines, so that a tile's rows do not compete for a set.
  const size_t stride = RoundUp(CeilDiv(in.cols, 2), 16) | 16;
  pairs.resize(std::max(pairs.size(), in.rows * stride));
  const int task_rows = CeilDiv(kTaskInputs, in.cols);
  pool.Run(CeilDiv(in.rows, task_rows), [&](int task, int /*thread*/) HWY_ATTR {
    for (int row = task * task_rows; row < std::min(in.rows, (task + 1) * task_rows); ++row)
      round(row, &pairs[row * stride]);
  });
  return {pairs.data(), stride};
}

// A panel's weights for one step.
template <typename Vector>
struct Step {
  Vector low;
  Vector high;
};

// For a Kernel whose sums are the outputs themselves.
struct FloatSums {
  using Sum = Vec;
  static constexpr int kRunSteps = 0;

  static HWY_INLINE Vec Start(const auto& tile, int row, size_t column) {
    return hn::LoadU(kFloats, tile.start + row * tile.start_stride + column);
  }
  static HWY_INLINE Vec Finish(const auto& /*tile*/, int /*row*/, size_t /*column*/, Vec sum) {
    return sum;
  }
};

// Where one tile reads and writes.
template <typename Kernel>
struct Tile {
  Rows<typename Kernel::Input> in;
  const Kernel::Weight* weights;
  size_t panel_stride;
  const float* weight_scales;
  int steps;
  const float* start;  // What the outputs start from: the bias, or the sums so far.
  size_t start_stride;
  float* out;
  size_t out_stride;
  // Weights that will be needed next. The tile fetches `fetch_step` bytes of them per step.
  const char* fetch;
  size_t fetch_step;
};

template <typename Kernel>
inline constexpr size_t kStepWeights = size_t{kWidth} * Kernel::kStepInputs;

// At most one run.
template <typename Kernel, int kRows, int kPanels>
HWY_NOINLINE void MultiplyRun(const Tile<Kernel>& tile) {
  typename Kernel::Sum sums[kRows][2 * kPanels];
  HWY_UNROLL(16)
  for (int r = 0; r < kRows; ++r) {
    hwy::Prefetch(tile.out + r * tile.out_stride);
    HWY_UNROLL(16)
    for (size_t v = 0; v < 2 * kPanels; ++v) sums[r][v] = Kernel::Start(tile, r, v * kLanes);
  }
  const auto* in = tile.in.data;
  const auto* weights = tile.weights;
  const char* fetch = tile.fetch;
  const size_t in_stride = tile.in.stride;
  const size_t panel_stride = tile.panel_stride;
  const size_t fetch_step = tile.fetch_step;
  for (const auto* end = in + tile.steps; in < end; ++in, weights += kStepWeights<Kernel>) {
    HWY_UNROLL(16)
    for (size_t p = 0; p < kPanels; ++p) {
      FetchFar(fetch + p * panel_stride * sizeof(*weights));
      const auto [low, high] = Kernel::Load(weights + p * panel_stride);
      // Where the registers are full, the compiler must not keep the inputs for the next panel: it
      // would put a sum on the stack to do so.
      if constexpr (kPanels > 1 && kRows * kPanels == kTileRows) asm volatile("" : "+r"(in));
      HWY_UNROLL(16)
      for (int r = 0; r < kRows; ++r) {
        sums[r][2 * p] = Kernel::MulAdd(in[r * in_stride], low, sums[r][2 * p]);
        sums[r][2 * p + 1] = Kernel::MulAdd(in[r * in_stride], high, sums[r][2 * p + 1]);
      }
    }
    fetch += fetch_step;
  }
  HWY_UNROLL(16)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(16)
    for (size_t v = 0; v < 2 * kPanels; ++v) {
      hn::StoreU(Kernel::Finish(tile, r, v * kLanes, sums[r][v]), kFloats,
                 tile.out + r * tile.out_stride + v * kLanes);
    }
  }
}

template <typename Kernel, int kRows, int kPanels>
HWY_INLINE void MultiplyTile(const Tile<Kernel>& tile) {
  if constexpr (Kernel::kRunSteps == 0) {
    MultiplyRun<Kernel, kRows, kPanels>(tile);
  } else {
    Tile<Kernel> run = tile;
    for (int left = tile.steps; left > 0; left -= run.steps) {
      run.steps = std::min(left, Kernel::kRunSteps);
      MultiplyRun<Kernel, kRows, kPanels>(run);
      run.in.data += run.steps;
      ++run.in.scales;
      run.weights += run.steps * kStepWeights<Kernel>;
      run.fetch += run.steps * run.fetch_step;
      run.start = run.out;
      run.start_stride = run.out_stride;
    }
  }
}

template <typename Kernel>
void MultiplyWholePanel(const Tile<Kernel>& tile, int rows) {
  WithCount<kTileRows>(rows, [&](auto count) HWY_ATTR { MultiplyTile<Kernel, count(), 1>(tile); });
}

// One panel, of which only `columns` outputs may exist.
template <typename Kernel>
void MultiplyPanel(const Tile<Kernel>& tile, int rows, int columns) {
  if (columns == kWidth) return MultiplyWholePanel(tile, rows);
  float sums[kTileRows][kWidth] = {};
  for (int r = 0; r < rows; ++r) std::copy_n(tile.start + r * tile.start_stride, columns, sums[r]);
  Tile<Kernel> padded = tile;
  padded.start = padded.out = sums[0];
  padded.start_stride = padded.out_stride = kWidth;
  MultiplyWholePanel(padded, rows);
  for (int r = 0; r < rows; ++r) std::copy_n(sums[r], columns, tile.out + r * tile.out_stride);
}

// The tile at row 0 of `panel`. `steps` begins with a run.
template <typename Kernel>
Tile<Kernel> TileAt(Rows<typename Kernel::Input> in, const PackedMatrix& matrix, View out,
                    size_t panel, Range steps) {
  const auto* weights = static_cast<const Kernel::Weight*>(matrix.data.get());
  float* sums = out.Row(0) + panel * kWidth;
  in.data += steps.begin;
  if constexpr (Kernel::kRunSteps > 0) in.scales += steps.begin / Kernel::kRunSteps;
  return {.in = in,
          .weights = weights + panel * matrix.PanelElements() + steps.begin * kStepWeights<Kernel>,
          .panel_stride = matrix.PanelElements(),
          .weight_scales = matrix.scales.empty() ? nullptr : &matrix.scales[panel * kWidth],
          .steps = steps.size(),
          .start = steps.begin == 0 ? &matrix.bias[panel * kWidth] : sums,
          .start_stride = steps.begin == 0 ? 0 : out.stride,
          .out = sums,
          .out_stride = out.stride};
}

// Few rows: each weight is used once, so memory sets the pace. It is read faster as several streams
// than as one, so as many panels go abreast as the registers allow.
template <typename Kernel>
void MultiplyStreaming(Rows<typename Kernel::Input> in, const PackedMatrix& matrix, View out,
                       Range panels) {
  constexpr size_t kFetchAheadBytes = 2048;  // Over all the streams.
  for (int panel = panels.begin; panel < panels.end;) {
    const int whole = std::min(panels.end, out.cols / kWidth) - panel;
    const int abreast = whole >= Abreast(out.rows) ? Abreast(out.rows) : 1;
    Tile<Kernel> tile = TileAt<Kernel>(in, matrix, out, panel, {0, matrix.steps()});
    tile.fetch = reinterpret_cast<const char*>(tile.weights) + kFetchAheadBytes / abreast;
    tile.fetch_step = kStepWeights<Kernel> * sizeof(*tile.weights);
    if (abreast == 1) {
      MultiplyPanel(tile, out.rows, std::min(kWidth, out.cols - panel * kWidth));
    } else {
      WithCount<kTileRows / 2>(out.rows, [&](auto rows) HWY_ATTR {
        MultiplyTile<Kernel, rows(), Abreast(rows())>(tile);
      });
    }
    panel += abreast;
  }
}

// Many rows: the tiles over one piece of a panel share the work of fetching the next.
template <typename Kernel>
void MultiplyBlocked(Rows<typename Kernel::Input> in, const PackedMatrix& matrix, View out,
                     Range panels) {
  constexpr int kGrain = std::max(1, Kernel::kRunSteps);
  const int tiles = CeilDiv(out.rows, kTileRows);
  // A few rows' inputs fit in the cache whole, and whole panels make one stream.
  const int pieces = CeilDiv(matrix.steps(), kBlockSteps * (kBlockRows / out.rows));
  const auto edge = [&](int piece) {
    return std::min(RoundUp(matrix.steps() * piece / pieces, kGrain), matrix.steps());
  };
  const size_t fetch_step =
      CeilDiv<size_t>(kStepWeights<Kernel> * sizeof(typename Kernel::Weight), tiles);
  for (int piece = 0; piece < pieces; ++piece) {
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      Tile<Kernel> tile = TileAt<Kernel>(in, matrix, out, panel, {edge(piece), edge(piece + 1)});
      tile.fetch = reinterpret_cast<const char*>(tile.weights + tile.panel_stride);
      tile.fetch_step = fetch_step;
      for (int t = 0; t < tiles; ++t) {
        const int rows = (out.rows + t) / tiles;
        MultiplyPanel(tile, rows, std::min(kWidth, out.cols - panel * kWidth));
        tile.in = tile.in.From(rows);
        tile.start += rows * tile.start_stride;
        tile.out += rows * tile.out_stride;
        tile.fetch += tile.steps * fetch_step;
      }
    }
  }
}

template <typename Kernel>
void MultiplyWith(Rows<typename Kernel::Input> in, const PackedMatrix& matrix, View out,
                  ThreadPool& pool) {
  constexpr int kTasksPerThread = 6;
  const int blocks = CeilDiv(out.rows, kBlockRows);
  const int wanted = CeilDiv(pool.threads() == 1 ? 1 : pool.threads() * kTasksPerThread, blocks);
  const int panels_per_task =
      RoundUp(CeilDiv(matrix.panels(), wanted), Abreast(std::min(out.rows, kTileRows)));
  const int tasks_per_block = CeilDiv(matrix.panels(), panels_per_task);
  const int block_rows = RoundUp(CeilDiv(out.rows, blocks), kTileRows);
  pool.Run(CeilDiv(out.rows, block_rows) * tasks_per_block, [&](int task, int /*thread*/) HWY_ATTR {
    const int first_row = task / tasks_per_block * block_rows;
    const int first_panel = task % tasks_per_block * panels_per_task;
    const Range rows{first_row, std::min(first_row + block_rows, out.rows)};
    const Range panels{first_panel, std::min(first_panel + panels_per_task, matrix.panels())};
    if (rows.size() <= kTileRows) {
      MultiplyStreaming<Kernel>(in.From(first_row), matrix, out.Rows(rows), panels);
    } else {
      MultiplyBlocked<Kernel>(in.From(first_row), matrix, out.Rows(rows), panels);
    }
  });
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
