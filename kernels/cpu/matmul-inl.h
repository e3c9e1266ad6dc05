// Cuts a matrix product into tiles and divides them among threads, for any Kernel. Highway compiles
// this file once for each instruction set. It uses the words of matmul_tile-inl.h. A *band* is up
// to kBandRows rows, whose inputs stay in the L2 cache.
#if defined(SHARDWELL_KERNELS_CPU_MATMUL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDWELL_KERNELS_CPU_MATMUL_INL_H_
#undef SHARDWELL_KERNELS_CPU_MATMUL_INL_H_
#else
#define SHARDWELL_KERNELS_CPU_MATMUL_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/cpu/matmul_tile-inl.h"
#include "kernels/cpu/packed_matrix.h"
#include "kernels/cpu/thread_pool.h"

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

// This many bytes of the inputs of this many rows (216 KiB) stay in a 512 KiB L2 cache while the
// panels stream through it.
inline constexpr int kBandRows = 96;
inline constexpr int kBandRowBytes = 2304;

// Returns the most rows in one of the Kernel's tiles.
template <typename Kernel>
constexpr int MaxRows() {
  if constexpr (OwnsTiles<Kernel>) return Kernel::kMaxRows;
  return kTileRows;
}

// Returns how many panels a tile of `rows` rows multiplies at once. Weights that have one byte for
// each k-step measured faster with two panels than with four.
template <typename Kernel>
constexpr int PanelsPerTile(int rows) {
  if (OwnsTiles<Kernel>) return 1;
  if (rows == 1 && Kernel::kStepBytes > kPanelWidth) return kMaxTilePanels;
  return std::min(2, MaxRows<Kernel>() / rows);
}

// Returns the k-steps at whose multiples a product may be cut into pieces.
template <typename Kernel>
constexpr int PieceGrain() {
  return Kernel::kQuantized && !OwnsTiles<Kernel> ? kRunSteps : 1;
}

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

// Multiplies one tile's rows by one panel, and writes all of the panel's outputs.
template <typename Kernel>
void MultiplyWholePanel(const Tile<Kernel>& tile, int rows) {
  WithCount<MaxRows<Kernel>()>(
      rows, [&](auto count) HWY_ATTR { MultiplyTile<Kernel, count(), 1>(tile); });
}

// Multiplies one tile's rows by one panel, and writes only its first `columns` outputs. A
// matrix's last panel may be partial, and then goes through a temporary buffer.
template <typename Kernel>
void MultiplyPanel(const Tile<Kernel>& tile, int rows, int columns) {
  if (columns == kPanelWidth) return MultiplyWholePanel(tile, rows);
  float sums[MaxRows<Kernel>()][kPanelWidth] = {};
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
                    int panel, Range steps) {
  const size_t first_output = panel * size_t{kPanelWidth};
  Tile<Kernel> tile = {};
  tile.in = in;
  tile.in.data += steps.begin * in.step_stride;
  tile.weights = matrix.Panel(panel) + steps.begin * Kernel::kStepBytes;
  tile.panel_stride = matrix.PanelBytes();
  tile.matrix = &matrix;
  tile.first_panel = panel;
  tile.steps = steps;
  tile.out = out.Row(0) + first_output;
  tile.out_stride = out.stride;
  tile.start = steps.begin == 0 ? &matrix.bias[first_output] : tile.out;
  tile.start_stride = steps.begin == 0 ? 0 : out.stride;
  return tile;
}

// Multiplies at most one tile's rows, as in decoding. Each weight is used once, so memory bandwidth
// is the limit. Several streams are read faster than one, so a tile takes several panels if the
// registers allow it.
template <typename Kernel>
void MultiplyStreaming(InputRows<typename Kernel::Input> in, const PackedMatrix& matrix, View out,
                       Range panels) {
  // The prefetch distance, which is divided among the streams. Quantized weights measured faster
  // with a longer one.
  constexpr size_t kPrefetchBytes = Kernel::kQuantized ? 8192 : 2048;
  // A stream's first bytes are not prefetched that way, and in a small tile they are a large share.
  // So such a tile prefetches the next tile instead.
  constexpr size_t kSmallTileBytes = 12 * kPrefetchBytes;
  const int wanted_panels = PanelsPerTile<Kernel>(out.rows);
  for (int panel = panels.begin; panel < panels.end;) {
    const int whole_panels = std::min(panels.end, out.cols / kPanelWidth) - panel;
    const int tile_panels = whole_panels >= wanted_panels ? wanted_panels : 1;
    Tile<Kernel> tile = TileAt<Kernel>(in, matrix, out, panel, {0, matrix.steps()});
    const size_t tile_bytes = tile_panels * tile.panel_stride;
    const bool small = tile_panels > 1 && tile_bytes <= kSmallTileBytes;
    tile.prefetch = tile.weights + (small ? tile_bytes : kPrefetchBytes / tile_panels);
    tile.prefetch_step = Kernel::kStepBytes;
    if (tile_panels == 1) {
      MultiplyPanel(tile, out.rows, std::min(kPanelWidth, out.cols - panel * kPanelWidth));
    } else {
      WithCount<MaxRows<Kernel>() / 2>(out.rows, [&](auto rows) HWY_ATTR {
        MultiplyTile<Kernel, rows(), PanelsPerTile<Kernel>(rows())>(tile);
      });
    }
    panel += tile_panels;
  }
}

// Multiplies one band of more rows than a tile has, as in prefill. The k-steps are cut into pieces
// whose inputs fit in the cache. The tiles that use one piece of a panel share the work of
// prefetching the next panel's piece.
template <typename Kernel>
void MultiplyBand(InputRows<typename Kernel::Input> in, const PackedMatrix& matrix, View out,
                  Range panels) {
  constexpr int kPieceSteps = kBandRowBytes / sizeof(typename Kernel::Input);
  const int tiles = CeilDiv(out.rows, MaxRows<Kernel>());
  // Fewer rows allow longer pieces. At best a piece is a whole panel, and the weights are read as
  // one stream.
  const int pieces = CeilDiv(matrix.steps(), kPieceSteps * (kBandRows / out.rows));
  // Returns the first k-step of a piece, which is always the start of a run.
  const auto piece_start = [&](int piece) {
    return std::min(RoundUp(matrix.steps() * piece / pieces, PieceGrain<Kernel>()), matrix.steps());
  };
  const size_t prefetch_step = CeilDiv<size_t>(Kernel::kStepBytes, tiles);
  for (int piece = 0; piece < pieces; ++piece) {
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      Tile<Kernel> tile =
          TileAt<Kernel>(in, matrix, out, panel, {piece_start(piece), piece_start(piece + 1)});
      tile.prefetch = tile.weights + tile.panel_stride;
      tile.prefetch_step = prefetch_step;
      for (int t = 0; t < tiles; ++t) {
        // The tiles' sizes differ by at most one row.
        const int rows = (out.rows + t) / tiles;
        MultiplyPanel(tile, rows, std::min(kPanelWidth, out.cols - panel * kPanelWidth));
        tile.in = tile.in.From(rows);
        tile.start += rows * tile.start_stride;
        tile.out += rows * tile.out_stride;
        tile.prefetch += tile.steps.size() * prefetch_step;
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
                                      PanelsPerTile<Kernel>(std::min(out.rows, MaxRows<Kernel>())));
  const int tasks_per_band = CeilDiv(matrix.panels(), panels_per_task);
  const int band_rows = RoundUp(CeilDiv(out.rows, bands), MaxRows<Kernel>());
  pool.Run(CeilDiv(out.rows, band_rows) * tasks_per_band, [&](int task, int /*thread*/) HWY_ATTR {
    const int first_row = task / tasks_per_band * band_rows;
    const int first_panel = task % tasks_per_band * panels_per_task;
    const Range rows{first_row, std::min(first_row + band_rows, out.rows)};
    const Range panels{first_panel, std::min(first_panel + panels_per_task, matrix.panels())};
    if (rows.size() <= MaxRows<Kernel>()) {
      MultiplyStreaming<Kernel>(in.From(first_row), matrix, out.Rows(rows), panels);
    } else {
      MultiplyBand<Kernel>(in.From(first_row), matrix, out.Rows(rows), panels);
    }
  });
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
