// How a quantised matrix lies in GPU memory. The loader packs it in the order in which the lanes of
// a warp give it to Mma, as its left operand, so that the kernels copy whole chunks and never
// exchange weights between lanes.
//
// The matrix is cut into *strips* of 16 outputs, which follow each other. A strip's inputs are cut
// into *runs* of 64, and a run into four *steps*. A step is one Mma. In each step, lane 4 * g + c
// has one *quad* of four consecutive inputs, for outputs g and g + 8.
//
// A *span* is the consecutive inputs whose products are summed before a scale is applied: one step
// for groups of 16, two for larger groups, and otherwise a run. A *part* is the steps that a lane
// loads and widens at once, which are two unless a span has only one.
//
// A strip holds its values as [run][part][lane][step]. FP8 is the exception, since cuBLASLt and
// CUTLASS multiply by the same bytes: it is [output][input], except that the middle two values of
// each quad change places (see PlaceInQuad). Its spans are at most two steps.
//
// A second array has a *record* for each group of each strip. A record has 16 scales, and then 16
// bytes of zero points if there are any. Float32 scales are in the order of their outputs, and the
// others in pairs of outputs g and g + 8. So word g starts a lane's scales.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_STRIP_LAYOUT_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_STRIP_LAYOUT_H_

#include <algorithm>
#include <bit>

#include "kernels/cuda/runtime/params.h"
#include "model/encoding.h"

namespace shardwell::cuda {

inline constexpr int kStripOutputs = 16;
inline constexpr int kRunInputs = kRowAlignment;
inline constexpr int kStepInputs = 16;
inline constexpr int kRunSteps = kRunInputs / kStepInputs;
inline constexpr int kQuadInputs = 4;
inline constexpr int kWidestGroupedSpan = 2 * kStepInputs;

// The most inputs that a quantised matrix may have on a rank. A strip then fits the loader's
// staging buffer, and a tall tile of activations fits the workspace.
inline constexpr int kMaxQuantizedInputs = 98304;

constexpr int PartSteps(int span) { return span > kStepInputs ? 2 : 1; }

// Returns the quad that the lanes with this `c` have in step `step`, counting both from the start
// of a run. Each lane takes a quarter of a span in one piece, so that it loads many activations at
// once. That is not Mma's own order along k, but weights and activations are permuted alike, so the
// same pairs meet.
constexpr int QuadOf(int span, int step, int c) {
  const int steps = span / kStepInputs;
  return (step / steps * 4 + c) * steps + step % steps;
}

// Returns where an input's FP8 value lies in its row. The values that are widened together are then
// 16 bits apart. FP8 activations are in the same order, which leaves their dot products unchanged.
constexpr int PlaceInQuad(int input) { return input ^ ((input ^ input >> 1) & 1) * 3; }

// Returns the span of a matrix whose groups, if it has any, are more than one step.
constexpr int WidestSpan(Encoding::Values values, bool grouped) {
  return grouped || values == Encoding::Values::kFp8 ? kWidestGroupedSpan : kRunInputs;
}

// The sizes of one matrix's strips. Those in chunks count 16 bytes.
struct StripLayout {
  static constexpr int kChunkBytes = 16;
  // A record has at most four chunks of scales, and one of zero points.
  static constexpr int kMaxRecordChunks = 5;

  // `inputs` is a multiple of kRunInputs.
  static constexpr StripLayout Of(const Encoding& encoding, int inputs) {
    const int group_size = encoding.group_size;
    StripLayout layout{.scale_dtype = encoding.scale_dtype,
                       .has_zero_points = encoding.has_zero_points,
                       .runs = inputs / kRunInputs,
                       .value_chunks = static_cast<int>(encoding.ValueBytes(inputs)),
                       .span = WidestSpan(encoding.values, group_size > 0)};
    if (group_size > 0) {
      layout.span = std::min(group_size, kWidestGroupedSpan);
      layout.group_shift = std::countr_zero(static_cast<unsigned>(group_size));
      layout.record_chunks =
          static_cast<int>(encoding.GroupScaleBytes(1) + encoding.ZeroPointBytes(1));
    }
    layout.all_record_chunks = encoding.Groups(inputs) * layout.record_chunks;
    return layout;
  }

  constexpr bool StartsGroup(int input) const {
    return input >> group_shift << group_shift == input;
  }
  // Returns the chunks from the first record to that of the group which has `input`.
  constexpr int RecordOffset(int input) const { return (input >> group_shift) * record_chunks; }
  // Returns the chunks of the records that the first `inputs` inputs need.
  constexpr int RecordChunks(int inputs) const { return RecordOffset(inputs - 1) + record_chunks; }

  DType scale_dtype = DType::kF32;
  bool has_zero_points = false;
  int runs = 0;
  int value_chunks = 0;  // The size of a strip's values.
  int span = kRunInputs;
  int group_shift = 0;  // The base-2 logarithm of a group's size.
  int record_chunks = 0;
  int all_record_chunks = 0;  // The size of a strip's records.
};

// So a plane takes as many chunks in a strip as it takes bytes in a row, which `Of` relies on.
static_assert(kStripOutputs == StripLayout::kChunkBytes);

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_STRIP_LAYOUT_H_
