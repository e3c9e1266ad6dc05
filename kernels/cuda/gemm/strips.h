// What the kernels for quantised weights share: copying a run of a strip to shared memory, widening
// it, multiplying by it, and the epilogue. strip_layout.h defines the words.
//
// The tensor cores get the bare values. A group's scale is applied to the fp32 sum of a span, and a
// row's scale to the whole sum. So no weight and no scale is ever rounded, and float16 activations
// put no limit on a scale's range.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_STRIPS_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_STRIPS_H_

#include <iterator>

#include "kernels/cuda/gemm/quantized_params.h"
#include "kernels/cuda/gemm/widening.h"
#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {

// An entry of kQuantizedVariants as a type. The templates below call it V.
template <size_t kIndex>
struct Variant {
  static constexpr Encoding::Values kValues = kQuantizedVariants[kIndex].values;
  static constexpr bool kGrouped = kQuantizedVariants[kIndex].grouped;
  static constexpr int kBits = Encoding{.values = kValues}.value_bits();
  // The chunks of values in one run of a strip.
  static constexpr int kRunChunks = kStripOutputs * kRunInputs * kBits / 8 / sizeof(Chunk);
  // StripLayout::span is this, unless a group is only one step.
  static constexpr int kWidestSpan = WidestSpan(kValues, kGrouped);
  static constexpr bool kByRows = kValues == Encoding::Values::kFp8;
};

// Calls add(Variant<i>(), name) for each variant.
template <size_t kIndex = 0, typename AddVariant>
void ForEachVariant(AddVariant add) {
  add(Variant<kIndex>(), std::string(kQuantizedVariants[kIndex].name));
  if constexpr (kIndex + 1 < std::size(kQuantizedVariants)) ForEachVariant<kIndex + 1>(add);
}

// These return the start of a strip's values and of its records. The strip's index counts through
// all the experts.
DEVICE const Chunk* StripAt(const QuantizedWeights& weights, int strip) {
  return static_cast<const Chunk*>(weights.strips) + int64_t{strip} * weights.layout.value_chunks;
}
DEVICE const Chunk* RecordsAt(const QuantizedWeights& weights, int strip) {
  return static_cast<const Chunk*>(weights.records) +
         int64_t{strip} * weights.layout.all_record_chunks;
}

// A run of one output of FP8 has this many chunks. In shared memory, such a run of a strip is
// [output][chunk], with the chunks' indexes changed by this function to avoid bank conflicts.
inline constexpr int kFp8RunChunks = kRunInputs / sizeof(Chunk);
DEVICE int SwizzleFp8Chunk(int output, int chunk) { return chunk ^ (output & 2); }

// Room in shared memory for kRuns consecutive runs of a strip, and for the records of their groups.
template <typename V, int kRuns>
class StagedRuns {
  static constexpr int kValueChunks = kRuns * V::kRunChunks;
  static constexpr int kRecordChunks =
      V::kGrouped ? kRuns * kRunInputs / kMinGroupSize * StripLayout::kMaxRecordChunks : 0;

 public:
  // Starts to copy `count` runs of `strip`, from run `first` on, which is a multiple of kRuns. A
  // whole warp must call it.
  DEVICE void Load(const QuantizedWeights& weights, int strip, int first, int count, int lane) {
    const StripLayout& layout = weights.layout;
    const uint32_t to = SharedAddress(&chunks_[lane]);
    // In FP8, one copy of the warp takes a run of eight outputs.
    const int row_chunks = layout.runs * kFp8RunChunks;
    const int output = lane / kFp8RunChunks;
    const Chunk* values =
        StripAt(weights, strip) + (V::kByRows ? output * row_chunks + first * kFp8RunChunks +
                                                    SwizzleFp8Chunk(output, lane % kFp8RunChunks)
                                              : first * V::kRunChunks + lane);
#pragma unroll
    for (int at = 0; at < kValueChunks; at += kLanes) {
      const int run = at / V::kRunChunks;
      if (run > 0 && run >= count) continue;
      const int from = V::kByRows ? at / kLanes % 2 * 8 * row_chunks + run * kFp8RunChunks : at;
      CopyAsync(to + at * sizeof(Chunk), values + from, /*real=*/true);
    }
    const Chunk* records =
        RecordsAt(weights, strip) + (layout.RecordOffset(first * kRunInputs) + lane);
#pragma unroll
    for (int at = 0; at < kRecordChunks; at += kLanes) {
      if (at + lane < layout.RecordChunks(count * kRunInputs)) {
        CopyAsync(to + (kValueChunks + at) * sizeof(Chunk), records + at, /*real=*/true);
      }
    }
  }

  DEVICE const Chunk* values() const { return chunks_; }
  DEVICE const Chunk* records() const { return chunks_ + kValueChunks; }

 private:
  Chunk chunks_[kValueChunks + kRecordChunks];
};

// A few words that one instruction loads.
template <int kCount>
struct alignas(4 * kCount) Words {
  uint32_t at[kCount];
};

// A lane's share of one part of a strip, ready for Mma.
template <typename T, typename V, int kSpan>
class WidenedPart {
  using Policy = Widening<T, V::kValues>;
  static constexpr int kSteps = PartSteps(kSpan);
  static constexpr int kPairsInWord = 16 / V::kBits;

 public:
  static constexpr int kInputs = kSteps * kStepInputs;
  static constexpr int kPerRun = kRunSteps / kSteps;
  // The quads of one row that a lane multiplies in a part.
  using Activations = Words<2 * kSteps>;

  // Returns those for a part of a run. chunk_at(i) is the address of chunk i of the row's run.
  template <typename ChunkAt>
  static DEVICE Activations ReadActivations(int part, int lane, ChunkAt chunk_at) {
    const int quad = QuadOf(kSpan, part * kSteps, lane % 4);
    return reinterpret_cast<const Activations*>(chunk_at(quad / 2))[kSteps == 1 ? lane % 2 : 0];
  }

  // Call these two in this order. `records` and `values` are where those of some run start, and
  // `part` counts from that run. A part need not read the group again that the last one read.
  //
  // The type of the scales costs only predicated instructions here, and no branch.
  DEVICE void ReadGroup(const StripLayout& layout, const Chunk* records, int part, int lane) {
    if constexpr (V::kGrouped) {
      const Chunk* record = records + layout.RecordOffset(part * kInputs);
      const uint32_t* words = reinterpret_cast<const uint32_t*>(record) + lane / 4;
      const uint32_t word = words[0];
      scales_ = Unpack<Bf16>(word);
      if (layout.scale_dtype == DType::kF16) scales_ = Unpack<F16>(word);
      if (layout.scale_dtype == DType::kF32) scales_ = {FloatOf(word), FloatOf(words[8])};
      if constexpr (V::kValues == Encoding::Values::kInt4) {
        // Without zero points, these are bytes of scales, which OffsetOf ignores.
        const auto* bytes = reinterpret_cast<const uint8_t*>(record + layout.record_chunks - 1);
        offsets_[0] = Policy::OffsetOf(layout.has_zero_points, bytes[lane / 4 * 2]);
        offsets_[1] = Policy::OffsetOf(layout.has_zero_points, bytes[lane / 4 * 2 + 1]);
      }
    }
  }

  // `values` are those of StagedRuns.
  DEVICE void ReadValues(const Chunk* values, int part, int lane) {
    if constexpr (V::kByRows) {
      const int quad = QuadOf(kSpan, part % kPerRun * kSteps, lane % 4);
      const Chunk* chunk = values + part / kPerRun * V::kRunChunks + lane / 4 * kFp8RunChunks +
                           SwizzleFp8Chunk(lane / 4, quad / 4);
      WidenRows(reinterpret_cast<const uint32_t*>(chunk) + quad % 4,
                /*row_words=*/kRunInputs / kQuadInputs);
    } else {
      // These are the four pairs of each step's operand, in order.
      using Packed = Words<4 * kSteps / kPairsInWord>;
      const Packed packed = reinterpret_cast<const Packed*>(values)[part * kLanes + lane];
#pragma unroll
      for (int i = 0; i < 4 * kSteps; ++i) {
        operands_[i / 4][i % 4] = Policy::Widen(packed.at[i / kPairsInWord],
                                                i % kPairsInWord * V::kBits, offsets_[i % 2]);
      }
    }
  }

  // Works like ReadValues, straight from a strip in global memory.
  DEVICE void ReadStoredValues(const StripLayout& layout, const Chunk* strip, int part, int lane) {
    if constexpr (V::kByRows) {
      const int row_words = layout.runs * (kRunInputs / kQuadInputs);
      WidenRows(reinterpret_cast<const uint32_t*>(strip) + lane / 4 * row_words +
                    QuadOf(kSpan, part * kSteps, lane % 4),
                row_words);
    } else {
      ReadValues(strip, part, lane);
    }
  }

  // Adds the products with eight rows to `sums`. `x` is of row g.
  DEVICE void MultiplyAdd(const Activations& x, float (&sums)[4]) const {
    float unscaled[4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Mma<T>(V::kGrouped ? unscaled : sums, operands_[step], x.at[2 * step], x.at[2 * step + 1]);
    }
    if constexpr (V::kGrouped) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[i] = fmaf(unscaled[i], i < 2 ? scales_.low : scales_.high, sums[i]);
      }
    }
  }

  // Returns the lane's weight number `index`, without the row's scale. It is of output g + 8 if
  // `second_output`, and otherwise of output g.
  DEVICE float Weight(int index, bool second_output) const {
    const uint32_t (&operand)[4] = operands_[index / kQuadInputs];
    const int first = index % kQuadInputs / 2 * 2;
    const Pair pair = Unpack<T>(second_output ? operand[first + 1] : operand[first]);
    return (index % 2 == 0 ? pair.low : pair.high) * (second_output ? scales_.high : scales_.low);
  }

 private:
  // Widens the lane's quads of FP8. `quads` are those of output g.
  DEVICE void WidenRows(const uint32_t* quads, int row_words) {
    const Words<kSteps> rows[] = {*reinterpret_cast<const Words<kSteps>*>(quads),
                                  *reinterpret_cast<const Words<kSteps>*>(quads + 8 * row_words)};
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      operands_[i / 4][i % 4] = Policy::Widen(rows[i % 2].at[i / 4], i % 4 / 2 * V::kBits, 0);
    }
  }

  uint32_t operands_[kSteps][4];  // Mma's left operand for each step.
  // These two are of the group, for outputs g and g + 8. Only int4 has offsets.
  Pair scales_ = {1, 1};
  uint32_t offsets_[2] = {};
};

// The epilogue for one output column: it applies the row's scale and the bias to a sum, and stores
// the result.
template <typename T>
class Epilogue {
 public:
  Epilogue() = default;
  DEVICE Epilogue(const QuantizedProduct& p, int expert, int index)
      : index_(index),
        scale_(p.weights.row_scales[expert * p.outputs + index]),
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

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_STRIPS_H_
