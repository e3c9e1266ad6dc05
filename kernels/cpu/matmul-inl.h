// Cuts a matrix product into tiles and divides them among threads, for any kind of arithmetic.
// Highway compiles this file once for each instruction set. It uses these words:
//
//   panel   The weights of kPanelWidth consecutive outputs (see packed_matrix.h).
//   k-step  One iteration of the inner loop, which consumes one input of each row, or a pair.
//   run     The k-steps that are summed before the sums are scaled, in a quantized product.
//   tile    A few rows times a few panels, whose sums stay in registers.
//   band    Up to kBandRows rows, whose inputs stay in the L2 cache.
//
// The arithmetic comes from a template parameter, Kernel, which has these members:
//
//   Input         The type of one row's inputs for one k-step.
//   Weight        The type of a panel's elements.
//   Sum           A vector of running sums, for kLanes outputs.
//   kStepInputs   The number of inputs that a k-step consumes.
//   kRunSteps     The most k-steps in a run, or 0 if there is no limit.
//   Start         Returns a Sum's initial value.
//   Load          Loads a panel's weights for one k-step.
//   MulAdd        Adds the product of an Input and a vector of weights to a Sum.
//   Finish        Turns a Sum into float32 outputs.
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

// The number of outputs in a panel.
inline constexpr int kPanelWidth = 2 * kLanes;
// The most rows in a tile. Each row needs two registers for its sums, and at least four registers
// must remain for the weights, an input and a mask.
inline constexpr int kTileRows = kRegisters == 32 ? 12 : 6;
// The inputs of this many rows and k-steps (216 KiB) stay in a 512 KiB L2 cache while the panels
// stream through it.
inline constexpr int kBandRows = 96;
inline constexpr int kBandSteps = 576;

// Returns how many panels a tile of `rows` rows multiplies at once.
constexpr int PanelsPerTile(int rows) { return rows == 1 ? 4 : std::min(2, kTileRows / rows); }

// The inputs of a product, with a row for each token.
template <typename Input>
struct InputRows {
  const Input* data;
  size_t stride;
  // The scale of each run of each row. It is null if the kernel has no runs.
  const float* scales = nullptr;
  size_t scale_stride = 0;

  // Returns the rows from `row` on.
  InputRows From(size_t row) const {
    return {data + row * stride, stride, scales + row * scale_stride, scale_stride};
  }
};

// Converts the rows of `in` to pairs of 16-bit values, in the scratch memory `pairs`. It calls
// `round(row, destination)` for each row, on the pool's threads. `round` may write whole vectors,
// since the rows are padded.
template <typename Round>
InputRows<int32_t> RoundRows(View in, ThreadPool& pool, std::vector<int32_t>& pairs,
                             const Round& round) {
  constexpr int kTaskInputs = 8192;
  constexpr int kLinePairs = 16;  // A cache line holds this many pairs.
  // The stride is an odd number of cache lines, so that a tile's rows use different cache sets.
  const size_t stride = RoundUp(CeilDiv(in.cols, 2), kLinePairs) | kLinePairs;
  pairs.resize(std::max(pairs.size(), in.rows * stride));
  const int task_rows = CeilDiv(kTaskInputs, in.cols);
  pool.Run(CeilDiv(in.rows, task_rows), [&](int task, int /*thread*/) HWY_ATTR {
    for (int row = task * task_rows; row < std::min(in.rows, (task + 1) * task_rows); ++row)
      round(row, &pairs[row * stride]);
  });
  return {pairs.data(), stride};
}

// A panel's weights for one k-step: those of its first kLanes outputs, and those of the rest.
template <typename Vector>
struct StepWeights {
  Vector low;
  Vector high;
};

// A base for a Kernel whose sums are the float32 outputs themselves, so that it needs no runs.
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

// Says where one tile reads and writes.
template <typename Kernel>
struct Tile {
  InputRows<typename Kernel::Input> in;
  const Kernel::Weight* weights;
  // The number of weights from one panel to the next.
  size_t panel_stride;
  // The scale of each output's weights, or null if the weights are not quantized.
  const float* weight_scales;
  int steps;
  // The outputs' initial values: the bias, or the sums over the earlier k-steps.
  const float* start;
  size_t start_stride;
  float* out;
  size_t out_stride;
  // Points at weights that will be needed soon. Each k-step prefetches from here, and then advances
  // by `prefetch_step` bytes.
  const char* prefetch;
  size_t prefetch_step;
};

// The number of weights that a panel has for one k-step.
template <typename Kernel>
inline constexpr size_t kStepWeights = size_t{kPanelWidth} * Kernel::kStepInputs;

// The inner loop: multiplies kRows rows by kPanels panels, over at most one run.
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
  const char* prefetch = tile.prefetch;
  const size_t in_stride = tile.in.stride;
  const size_t panel_stride = tile.panel_stride;
  const size_t prefetch_step = tile.prefetch_step;
  for (const auto* end = in + tile.steps; in < end; ++in, weights += kStepWeights<Kernel>) {
    HWY_UNROLL(16)
    for (size_t p = 0; p < kPanels; ++p) {
      PrefetchToL2(prefetch + p * panel_stride * sizeof(*weights));
      const auto [low, high] = Kernel::Load(weights + p * panel_stride);
      // When the sums fill the registers, the compiler must not keep the inputs in registers for
      // the next panel, since it would spill a sum to do so. The empty asm makes it load them
      // again.
      if constexpr (kPanels > 1 && kRows * kPanels == kTileRows) asm volatile("" : "+r"(in));
      HWY_UNROLL(16)
      for (int r = 0; r < kRows; ++r) {
        sums[r][2 * p] = Kernel::MulAdd(in[r * in_stride], low, sums[r][2 * p]);
        sums[r][2 * p + 1] = Kernel::MulAdd(in[r * in_stride], high, sums[r][2 * p + 1]);
      }
    }
    prefetch += prefetch_step;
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

// Multiplies kRows rows by kPanels panels, one run after another.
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
      run.prefetch += run.steps * run.prefetch_step;
      run.start = run.out;
      run.start_stride = run.out_stride;
    }
  }
}

// Multiplies 1 to kTileRows rows by one panel, and writes all of the panel's outputs.
template <typename Kernel>
void MultiplyWholePanel(const Tile<Kernel>& tile, int rows) {
  WithCount<kTileRows>(rows, [&](auto count) HWY_ATTR { MultiplyTile<Kernel, count(), 1>(tile); });
}

// Multiplies 1 to kTileRows rows by one panel, and writes only its first `columns` outputs. A
// matrix's last panel may be partial, and then goes through a temporary buffer.
template <typename Kernel>
void MultiplyPanel(const Tile<Kernel>& tile, int rows, int columns) {
  if (columns == kPanelWidth) return MultiplyWholePanel(tile, rows);
  float sums[kTileRows][kPanelWidth] = {};
  for (int r = 0; r < rows; ++r) std::copy_n(tile.start + r * tile.start_stride, columns, sums[r]);
  Tile<Kernel> padded = tile;
  padded.start = padded.out = sums[0];
  padded.start_stride = padded.out_stride = kPanelWidth;
  MultiplyWholePanel(padded, rows);
  for (int r = 0; r < rows; ++r) std::copy_n(sums[r], columns, tile.out + r * tile.out_stride);
}

// Returns the tile for the first rows of `in`, the given panel and the k-steps `steps`, which must
// begin at the start of a run. The caller sets the fields for prefetching.
template <typename Kernel>
Tile<Kernel> TileAt(InputRows<typename Kernel::Input> in, const PackedMatrix& matrix, View out,
                    size_t panel, Range steps) {
  const auto* weights = static_cast<const Kernel::Weight*>(matrix.data.get());
  float* sums = out.Row(0) + panel * kPanelWidth;
  in.data += steps.begin;
  if constexpr (Kernel::kRunSteps > 0) in.scales += steps.begin / Kernel::kRunSteps;
  return {.in = in,
          .weights = weights + panel * matrix.PanelElements() + steps.begin * kStepWeights<Kernel>,
          .panel_stride = matrix.PanelElements(),
          .weight_scales = matrix.scales.empty() ? nullptr : &matrix.scales[panel * kPanelWidth],
          .steps = steps.size(),
          .start = steps.begin == 0 ? &matrix.bias[panel * kPanelWidth] : sums,
          .start_stride = steps.begin == 0 ? 0 : out.stride,
          .out = sums,
          .out_stride = out.stride};
}

// Multiplies at most kTileRows rows, as in decoding. Each weight is used once, so memory bandwidth
// is the limit. Several streams are read faster than one, so each tile takes as many panels as the
// registers allow.
template <typename Kernel>
void MultiplyStreaming(InputRows<typename Kernel::Input> in, const PackedMatrix& matrix, View out,
                       Range panels) {
  // The prefetch distance, which is divided among the streams.
  constexpr size_t kPrefetchBytes = 2048;
  for (int panel = panels.begin; panel < panels.end;) {
    const int whole_panels = std::min(panels.end, out.cols / kPanelWidth) - panel;
    const int tile_panels = whole_panels >= PanelsPerTile(out.rows) ? PanelsPerTile(out.rows) : 1;
    Tile<Kernel> tile = TileAt<Kernel>(in, matrix, out, panel, {0, matrix.steps()});
    tile.prefetch = reinterpret_cast<const char*>(tile.weights) + kPrefetchBytes / tile_panels;
    tile.prefetch_step = kStepWeights<Kernel> * sizeof(*tile.weights);
    if (tile_panels == 1) {
      MultiplyPanel(tile, out.rows, std::min(kPanelWidth, out.cols - panel * kPanelWidth));
    } else {
      WithCount<kTileRows / 2>(out.rows, [&](auto rows) HWY_ATTR {
        MultiplyTile<Kernel, rows(), PanelsPerTile(rows())>(tile);
      });
    }
    panel += tile_panels;
  }
}

// Multiplies one band of more than kTileRows rows, as in prefill. The k-steps are cut into pieces
// whose inputs fit in the cache. The tiles that use one piece of a panel share the work of
// prefetching the next panel's piece.
template <typename Kernel>
void MultiplyBand(InputRows<typename Kernel::Input> in, const PackedMatrix& matrix, View out,
                  Range panels) {
  constexpr int kGrain = std::max(1, Kernel::kRunSteps);
  const int tiles = CeilDiv(out.rows, kTileRows);
  // Fewer rows allow longer pieces. At best a piece is a whole panel, and the weights are read as
  // one stream.
  const int pieces = CeilDiv(matrix.steps(), kBandSteps * (kBandRows / out.rows));
  // Returns the first k-step of a piece, which is always the start of a run.
  const auto piece_start = [&](int piece) {
    return std::min(RoundUp(matrix.steps() * piece / pieces, kGrain), matrix.steps());
  };
  const size_t prefetch_step =
      CeilDiv<size_t>(kStepWeights<Kernel> * sizeof(typename Kernel::Weight), tiles);
  for (int piece = 0; piece < pieces; ++piece) {
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      Tile<Kernel> tile =
          TileAt<Kernel>(in, matrix, out, panel, {piece_start(piece), piece_start(piece + 1)});
      tile.prefetch = reinterpret_cast<const char*>(tile.weights + tile.panel_stride);
      tile.prefetch_step = prefetch_step;
      for (int t = 0; t < tiles; ++t) {
        // The tiles' sizes differ by at most one row.
        const int rows = (out.rows + t) / tiles;
        MultiplyPanel(tile, rows, std::min(kPanelWidth, out.cols - panel * kPanelWidth));
        tile.in = tile.in.From(rows);
        tile.start += rows * tile.start_stride;
        tile.out += rows * tile.out_stride;
        tile.prefetch += tile.steps * prefetch_step;
      }
    }
  }
}

// Computes out = in * transpose(matrix) + bias. Each task multiplies one band of rows by a range of
// panels.
template <typename Kernel>
void MultiplyWith(InputRows<typename Kernel::Input> in, const PackedMatrix& matrix, View out,
                  ThreadPool& pool) {
  constexpr int kTasksPerThread = 6;
  const int bands = CeilDiv(out.rows, kBandRows);
  const int wanted_tasks_per_band =
      CeilDiv(pool.threads() == 1 ? 1 : pool.threads() * kTasksPerThread, bands);
  const int panels_per_task = RoundUp(CeilDiv(matrix.panels(), wanted_tasks_per_band),
                                      PanelsPerTile(std::min(out.rows, kTileRows)));
  const int tasks_per_band = CeilDiv(matrix.panels(), panels_per_task);
  const int band_rows = RoundUp(CeilDiv(out.rows, bands), kTileRows);
  pool.Run(CeilDiv(out.rows, band_rows) * tasks_per_band, [&](int task, int /*thread*/) HWY_ATTR {
    const int first_row = task / tasks_per_band * band_rows;
    const int first_panel = task % tasks_per_band * panels_per_task;
    const Range rows{first_row, std::min(first_row + band_rows, out.rows)};
    const Range panels{first_panel, std::min(first_panel + panels_per_task, matrix.panels())};
    if (rows.size() <= kTileRows) {
      MultiplyStreaming<Kernel>(in.From(first_row), matrix, out.Rows(rows), panels);
    } else {
      MultiplyBand<Kernel>(in.From(first_row), matrix, out.Rows(rows), panels);
    }
  });
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
