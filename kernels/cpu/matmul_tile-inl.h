// Multiplies one tile of a matrix product, for any kind of arithmetic. Highway compiles this file
// once for each instruction set. It uses these words:
//
//   panel   The weights of kPanelWidth consecutive outputs (see packed_matrix.h).
//   k-step  One iteration of the inner loop, which consumes one input of each row, or a pair.
//   tile    A few rows times a few panels, whose sums stay in registers.
//   run     kRunSteps k-steps of a quantized product. Their total is multiplied by the weights' row
//           scale and the inputs' scale, and added to the output.
//   group   The k-steps whose weights share a group scale. Their sum is multiplied by it, and added
//           to the run's total. Without groups, a run is one group with a scale of 1.
//
// The arithmetic comes from a template parameter, Kernel, which has these members:
//
//   Input         The type of one row's inputs for one k-step.
//   kStepBytes    The size of a panel's weights for one k-step.
//   kQuantized    Whether the product has runs and groups. If not, its sums are the outputs.
//   Load          Loads and widens a panel's weights for one k-step.
//   MulAdd        Adds the product of an Input and a vector of weights to a vector of sums.
//
// A quantized Kernel also has these:
//
//   Sums          Highway's tag for its sums.
//   kUnit         The value that a loaded weight of 1 stands for.
//   ForGroup      Optional. Returns an object whose Load subtracts a group's zero points.
//
// A Kernel may instead have a MultiplyTile of its own, for one panel and up to kMaxRows rows. It
// then needs only the first three members, and its bits must not depend on where k-steps are cut.
#if defined(SHARDWELL_KERNELS_CPU_MATMUL_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDWELL_KERNELS_CPU_MATMUL_TILE_INL_H_
#undef SHARDWELL_KERNELS_CPU_MATMUL_TILE_INL_H_
#else
#define SHARDWELL_KERNELS_CPU_MATMUL_TILE_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/packed_matrix.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

// The number of outputs in a panel.
inline constexpr int kPanelWidth = 2 * kLanes;
// The most rows in a tile. Each row needs two registers for its sums, and at least four registers
// must remain for the weights, an input and a mask.
inline constexpr int kTileRows = kRegisters == 32 ? 12 : 6;
inline constexpr int kMaxTilePanels = 4;
inline constexpr int kRunSteps = 256;

template <typename Kernel>
concept OwnsTiles = requires { Kernel::kMaxRows; };

// The inputs of a product, with a row for each token.
template <typename Input>
struct InputRows {
  const Input* data;
  // The distances from one row to the next, and from one k-step to the next.
  size_t stride;
  size_t step_stride = 1;
  // The scale of each run of each row. It is null unless the inputs are integers.
  const float* scales = nullptr;
  size_t scale_stride = 0;

  // Returns the rows from `row` on.
  InputRows From(size_t row) const {
    return {data + row * stride, stride, step_stride, scales + row * scale_stride, scale_stride};
  }
};

// A panel's weights for one k-step: those of its first kLanes outputs, and those of the rest.
template <typename Vector>
struct StepWeights {
  Vector low;
  Vector high;
};

// Loads kPanelWidth bytes into 16-bit lanes, and returns their low nibbles and their high ones.
HWY_INLINE auto LoadNibbles(const std::byte* from) {
  const hn::Repartition<int16_t, Floats> shorts;
  const hn::Rebind<uint8_t, decltype(shorts)> bytes;
  const auto both = hn::PromoteTo(shorts, hn::Load(bytes, reinterpret_cast<const uint8_t*>(from)));
  return StepWeights<hn::Vec<decltype(shorts)>>{hn::And(both, hn::Set(shorts, 15)),
                                                hn::ShiftRight<4>(both)};
}

// What the inner loop reads. The pointers are those for the next k-step.
template <typename Input>
struct Operands {
  InputRows<Input> in;
  const std::byte* weights;
  // The number of bytes from one panel to the next.
  size_t panel_stride;
  // Points at weights that will be needed soon. Each k-step prefetches from here, and then advances
  // by `prefetch_step` bytes.
  const std::byte* prefetch;
  size_t prefetch_step;
};

// Says where one tile reads and writes.
template <typename Kernel>
struct Tile : Operands<typename Kernel::Input> {
  const PackedMatrix* matrix;
  int first_panel;
  // The k-steps to multiply, which begin at the start of a run.
  Range steps;
  // The outputs' initial values: the bias, or the sums over the earlier k-steps.
  const float* start;
  size_t start_stride;
  float* out;
  size_t out_stride;
};

// The inner loop: adds `steps` k-steps of kRows rows times kPanels panels to `sums`, and advances
// `next` past them. Each panel has its own Kernel, since each has its own zero points.
template <typename Kernel, int kRows, int kPanels, typename Sum>
HWY_INLINE void AddProducts(const Kernel (&kernels)[kPanels],
                            Operands<typename Kernel::Input>& next, int steps,
                            Sum (&sums)[kRows][2 * kPanels]) {
  const auto* in = next.in.data;
  for (const auto* end = in + steps; in < end; ++in, next.weights += Kernel::kStepBytes) {
    HWY_UNROLL(16)
    for (size_t p = 0; p < kPanels; ++p) {
      PrefetchToL2(next.prefetch + p * next.panel_stride);
      const auto [low, high] = kernels[p].Load(next.weights + p * next.panel_stride);
      // When the sums fill the registers, the compiler must not keep the inputs in registers for
      // the next panel, since it would spill a sum to do so. The empty asm makes it load them
      // again.
      if constexpr (kPanels > 1 && kRows * kPanels == kTileRows) asm volatile("" : "+r"(in));
      HWY_UNROLL(16)
      for (int r = 0; r < kRows; ++r) {
        sums[r][2 * p] = Kernel::MulAdd(in[r * next.in.stride], low, sums[r][2 * p]);
        sums[r][2 * p + 1] = Kernel::MulAdd(in[r * next.in.stride], high, sums[r][2 * p + 1]);
      }
    }
    next.prefetch += next.prefetch_step;
  }
  next.in.data = in;
}

// Multiplies kRows rows by kPanels panels of floating-point weights.
template <typename Kernel, int kRows, int kPanels>
HWY_NOINLINE void MultiplyFloatTile(const Tile<Kernel>& tile) {
  Vec sums[kRows][2 * kPanels];
  HWY_UNROLL(16)
  for (int r = 0; r < kRows; ++r) {
    hwy::Prefetch(tile.out + r * tile.out_stride);
    HWY_UNROLL(16)
    for (size_t v = 0; v < 2 * kPanels; ++v) {
      sums[r][v] = hn::LoadU(kFloats, tile.start + r * tile.start_stride + v * kLanes);
    }
  }
  Operands<typename Kernel::Input> next = tile;
  const Kernel kernels[kPanels] = {};
  AddProducts<Kernel, kRows, kPanels>(kernels, next, tile.steps.size(), sums);
  HWY_UNROLL(16)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(16)
    for (size_t v = 0; v < 2 * kPanels; ++v) {
      hn::StoreU(sums[r][v], kFloats, tile.out + r * tile.out_stride + v * kLanes);
    }
  }
}

// One run of a tile of quantized weights.
struct Run {
  int steps;
  int group_steps;
  // The first panel's zero points for the first group, or null if the encoding has none.
  const std::byte* zero_points;
  // The group scales, in the order [group][panel][output].
  HWY_ALIGN float scales[kRunSteps * 2 / kMinGroupSize * kMaxTilePanels * kPanelWidth];
  // The totals, in the order [row][panel][output].
  HWY_ALIGN float totals[kTileRows * kPanelWidth];
};

HWY_INLINE Vec AsFloats(Vec sums) { return sums; }
HWY_INLINE Vec AsFloats(hn::Vec<hn::RebindToSigned<Floats>> sums) {
  return hn::ConvertTo(kFloats, sums);
}

// Adds each group's scaled sums to run.totals, for kRows rows and kPanels panels.
template <typename Kernel, int kRows, int kPanels>
HWY_NOINLINE void MultiplyGroups(const Operands<typename Kernel::Input>& first, Run& run) {
  constexpr size_t kOutputs = size_t{kPanels} * kPanelWidth;
  const typename Kernel::Sums sums_tag;
  Operands<typename Kernel::Input> next = first;
  const std::byte* zero_points = run.zero_points;
  const float* scales = run.scales;
  for (int left = run.steps; left > 0; left -= run.group_steps, scales += kOutputs) {
    Kernel kernels[kPanels];
    if constexpr (requires { Kernel::ForGroup(zero_points); }) {
      HWY_UNROLL(16)
      for (size_t p = 0; p < kPanels; ++p) {
        kernels[p] = Kernel::ForGroup(zero_points ? zero_points + p * next.panel_stride : nullptr);
      }
      if (zero_points != nullptr) zero_points += Kernel::kStepBytes;
    }
    hn::Vec<typename Kernel::Sums> sums[kRows][2 * kPanels];
    HWY_UNROLL(16)
    for (int r = 0; r < kRows; ++r) {
      HWY_UNROLL(16)
      for (size_t v = 0; v < 2 * kPanels; ++v) sums[r][v] = hn::Zero(sums_tag);
    }
    AddProducts<Kernel, kRows, kPanels>(kernels, next, std::min(left, run.group_steps), sums);
    HWY_UNROLL(16)
    for (size_t v = 0; v < 2 * kPanels; ++v) {
      const Vec scale = hn::Load(kFloats, scales + v * kLanes);
      HWY_UNROLL(16)
      for (int r = 0; r < kRows; ++r) {
        float* total = run.totals + r * kOutputs + v * kLanes;
        hn::Store(hn::MulAdd(AsFloats(sums[r][v]), scale, hn::Load(kFloats, total)), kFloats,
                  total);
      }
    }
  }
}

// Fills in all of `run` but its totals, for the k-steps `steps` of `panels`. It prefetches the
// scales and zero points of the next run, which after the last is the first of the next panels.
inline void PrepareRun(const PackedMatrix& matrix, Range panels, Range steps, Run& run) {
  const Encoding& encoding = matrix.encoding;
  run.steps = steps.size();
  run.zero_points = nullptr;
  if (encoding.group_size == 0) {
    run.group_steps = kRunSteps;
    std::fill_n(run.scales, panels.size() * kPanelWidth, 1.0F);
    return;
  }
  run.group_steps = encoding.group_size / matrix.step_inputs();
  const size_t first = steps.begin / run.group_steps * size_t{kPanelWidth};
  const size_t count = CeilDiv(run.steps, run.group_steps) * size_t{kPanelWidth};
  const size_t panel_stride = matrix.PanelBytes();
  const std::byte* panel = matrix.Panel(panels.begin);
  // `from` is this run's part of a plane whose elements have `element_bytes`.
  const auto prefetch_next = [&](const std::byte* from, size_t element_bytes) {
    const std::byte* next = steps.end < matrix.steps()
                                ? from + count * element_bytes
                                : from - first * element_bytes + panels.size() * panel_stride;
    for (size_t p = 0; p < panels.size(); ++p) {
      for (size_t at = 0; at < count * element_bytes; at += kCacheLineBytes) {
        hwy::Prefetch(next + p * panel_stride + at);
      }
    }
  };
  if (encoding.has_zero_points) {
    run.zero_points = panel + matrix.ZeroPointsOffset() + first;
    prefetch_next(run.zero_points, 1);
  }
  WithType(encoding.scale_dtype, [&]<typename T>(T* /*type*/) HWY_ATTR {
    const std::byte* scales = panel + matrix.GroupScalesOffset() + first * sizeof(T);
    prefetch_next(scales, sizeof(T));
    for (size_t p = 0; p < panels.size(); ++p) {
      const T* from = reinterpret_cast<const T*>(scales + p * panel_stride);
      float* to = run.scales + p * kPanelWidth;
      for (size_t at = 0; at < count; at += kPanelWidth, to += panels.size() * kPanelWidth) {
        hn::Store(LoadAsFloats(from + at), kFloats, to);
        hn::Store(LoadAsFloats(from + at + kLanes), kFloats, to + kLanes);
      }
    }
  });
}

// Multiplies `rows` rows by `panels` panels of quantized weights, one run after another.
// `multiply_groups` is the MultiplyGroups for that shape.
template <typename Kernel>
HWY_NOINLINE void MultiplyRuns(const Tile<Kernel>& tile, int rows, int panels,
                               decltype(&MultiplyGroups<Kernel, 1, 1>) multiply_groups) {
  const int outputs = panels * kPanelWidth;
  const float* row_scales = &tile.matrix->row_scales[tile.first_panel * size_t{kPanelWidth}];
  Operands<typename Kernel::Input> next = tile;
  Run run;
  std::fill_n(run.totals, rows * outputs, 0.0F);
  for (int r = 0; r < rows; ++r) hwy::Prefetch(tile.out + r * tile.out_stride);
  for (int step = tile.steps.begin; step < tile.steps.end; step += kRunSteps) {
    PrepareRun(*tile.matrix, {tile.first_panel, tile.first_panel + panels},
               {step, std::min(step + kRunSteps, tile.steps.end)}, run);
    multiply_groups(next, run);
    float* total = run.totals;
    for (int r = 0; r < rows; ++r) {
      const float* input_scales = tile.in.From(r).scales;
      const Vec input_scale =
          hn::Set(kFloats, Kernel::kUnit * (input_scales ? input_scales[step / kRunSteps] : 1));
      float* out = tile.out + r * tile.out_stride;
      const float* start = step == tile.steps.begin ? tile.start + r * tile.start_stride : out;
      for (int at = 0; at < outputs; at += kLanes, total += kLanes) {
        const Vec scale = hn::Mul(hn::LoadU(kFloats, row_scales + at), input_scale);
        hn::StoreU(hn::MulAdd(hn::Load(kFloats, total), scale, hn::LoadU(kFloats, start + at)),
                   kFloats, out + at);
        hn::Store(hn::Zero(kFloats), kFloats, total);
      }
    }
    next.in.data += run.steps;
    next.weights += run.steps * Kernel::kStepBytes;
    next.prefetch += run.steps * next.prefetch_step;
  }
}

// Multiplies kRows rows by kPanels panels.
template <typename Kernel, int kRows, int kPanels>
HWY_INLINE void MultiplyTile(const Tile<Kernel>& tile) {
  static_assert(kRows * kPanels <= kTileRows && kPanels <= kMaxTilePanels);
  if constexpr (OwnsTiles<Kernel>) {
    static_assert(kPanels == 1);
    Kernel::template MultiplyTile<kRows>(tile);
  } else if constexpr (Kernel::kQuantized) {
    MultiplyRuns(tile, kRows, kPanels, MultiplyGroups<Kernel, kRows, kPanels>);
  } else {
    MultiplyFloatTile<Kernel, kRows, kPanels>(tile);
  }
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
