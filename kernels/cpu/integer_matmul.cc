// Matrix products with int8, int4 and FP4 weights, whose inputs are quantized to 16-bit integers.
#include <algorithm>
#include <array>
#include <limits>

#include "kernels/cpu/rounded_matmul.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/integer_matmul.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/matmul-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {
namespace {

using Ints = hn::RebindToSigned<Floats>;
using Shorts = hn::Repartition<int16_t, Ints>;
using ShortVec = hn::Vec<Shorts>;

// A run is the inputs that share a scale. It is short enough that its sum cannot overflow 32 bits.
constexpr int kRunInputs = 2 * kRunSteps;
constexpr int kLargestInput = std::numeric_limits<int16_t>::max();
static_assert(int64_t{128} * kLargestInput * kRunInputs <= std::numeric_limits<int32_t>::max());

// A base for the Kernels (see matmul_tile-inl.h) of Packing::kIntegerPairs, which all widen their
// weights to 16-bit integers.
struct IntegerProducts {
  // An Input holds two 16-bit integers.
  using Input = int32_t;
  using Sums = Ints;
  using Sum = hn::Vec<Ints>;
  static constexpr bool kQuantized = true;

  static HWY_INLINE Sum MulAdd(int32_t pair, ShortVec weights, Sum sum) {
    const auto inputs = hn::BitCast(Shorts(), hn::Set(Ints(), pair));
#if HWY_ARCH_X86
    // On x86, Highway leaves this second accumulator unchanged.
    Sum unused = sum;
    return hn::ReorderWidenMulAccumulate(Ints(), inputs, weights, sum, unused);
#else
    return hn::Add(sum, hn::WidenMulPairwiseAdd(Ints(), inputs, weights));
#endif
  }
};

struct Int8Kernel : IntegerProducts {
  static constexpr size_t kStepBytes = size_t{2} * kPanelWidth;
  static constexpr float kUnit = 1;

  static HWY_INLINE StepWeights<ShortVec> Load(const std::byte* step) {
    const auto* from = reinterpret_cast<const int8_t*>(step);
    const hn::Rebind<int8_t, Shorts> bytes;
    return {hn::PromoteTo(Shorts(), hn::Load(bytes, from)),
            hn::PromoteTo(Shorts(), hn::Load(bytes, from + kPanelWidth))};
  }
};

// Highway's tag for the bytes of one k-step of 4-bit weights.
constexpr hn::Rebind<uint8_t, Shorts> kNibblePairs;

HWY_INLINE auto LoadNibblePairs(const std::byte* step) {
  return hn::Load(kNibblePairs, reinterpret_cast<const uint8_t*>(step));
}

struct Int4Kernel : IntegerProducts {
  static constexpr size_t kStepBytes = kPanelWidth;
  static constexpr float kUnit = 1;

  static HWY_INLINE Int4Kernel ForGroup(const std::byte* zero_points) {
    if (zero_points != nullptr) return {.zero_points = LoadNibbles(zero_points)};
    const ShortVec middle = hn::Set(Shorts(), kInt4Middle);
    return {.zero_points = {middle, middle}};
  }

  HWY_INLINE StepWeights<ShortVec> Load(const std::byte* step) const {
    const auto [low, high] = LoadNibbles(step);
    return {hn::Sub(low, zero_points.low), hn::Sub(high, zero_points.high)};
  }

  StepWeights<ShortVec> zero_points;
};

// Looks up twice each FP4 number, which is an integer.
struct Fp4Kernel : IntegerProducts {
  static constexpr size_t kStepBytes = kPanelWidth;
  static constexpr float kUnit = 0.5;

  // Returns the 16 numbers, twice over.
  template <typename T>
  static constexpr std::array<T, 32> Table() {
    std::array<T, 32> table;
    for (int code = 0; code < table.size(); ++code) {
      table[code] = static_cast<T>(((code & 8) == 0 ? 2 : -2) * kFp4Magnitudes[code % 8]);
    }
    return table;
  }

  static HWY_INLINE StepWeights<ShortVec> Load(const std::byte* step) {
    const auto pairs = LoadNibblePairs(step);
#if HWY_TARGET <= HWY_AVX3
    // This instruction ignores all but an index's low five bits, and the table ignores the fifth.
    static constexpr auto kTable = Table<int16_t>();
    const ShortVec table = hn::LoadU(Shorts(), kTable.data());
    const ShortVec both = hn::PromoteTo(Shorts(), pairs);
    return {{_mm512_permutexvar_epi16(both.raw, table.raw)},
            { _mm512_permutexvar_epi16(hn::ShiftRight<4>(both).raw, table.raw) }};
#elif HWY_TARGET == HWY_SSE2
    // SSE2 has no instruction to look up with. The magnitudes 0, 1, 2, 3, 4, 6, 8, 12 are the
    // largest of i, 2i - 4 and 4i - 16, for i from 0 to 7.
    const auto compute = [](ShortVec codes) HWY_ATTR {
      const ShortVec four = hn::Set(Shorts(), 4);
      const ShortVec index = hn::And(codes, hn::Set(Shorts(), 7));
      const ShortVec steeper = hn::Sub(hn::ShiftLeft<1>(index), four);
      const ShortVec steepest = hn::ShiftLeft<1>(hn::Sub(steeper, four));
      const ShortVec magnitude = hn::Max(hn::Max(index, steeper), steepest);
      return hn::IfNegativeThenNegOrUndefIfZero(hn::ShiftLeft<12>(codes), magnitude);
    };
    const ShortVec both = hn::PromoteTo(Shorts(), pairs);
    return {compute(both), compute(hn::ShiftRight<4>(both))};
#else
    static constexpr auto kTable = Table<int8_t>();
    const auto table = hn::LoadU(hn::Full128<int8_t>(), kTable.data());
    const auto look_up = [&table](auto codes) HWY_ATTR {
      const hn::Rebind<int8_t, Shorts> bytes;
      return hn::PromoteTo(Shorts(), hn::TableLookupBytes(table, hn::BitCast(bytes, codes)));
    };
    return {look_up(hn::And(pairs, hn::Set(kNibblePairs, 15))), look_up(hn::ShiftRight<4>(pairs))};
#endif
  }
};

// Quantizes one run of inputs, and returns its scale, which is NaN if an input is not finite. It
// writes whole vectors, so `out` needs room beyond `size`.
float QuantizeRun(const float* in, int size, int16_t* out) {
  const float scale = LargestMagnitudeOrNaN(in, size) / kLargestInput;
  const Vec inverse = hn::Set(kFloats, 1 / scale);
  ForEachPart(size, [&](auto part) HWY_ATTR {
    const hn::Rebind<int16_t, Floats> shorts;
    hn::StoreU(hn::DemoteTo(shorts, hn::NearestInt(hn::Mul(part.Load(in), inverse))), shorts,
               out + part.at);
  });
  return scale;
}

}  // namespace

void MultiplyIntegers(View in, const PackedMatrix& matrix, View out, ThreadPool& pool,
                      RoundedInputs& scratch) {
  const size_t runs = CeilDiv(in.cols, kRunInputs);
  scratch.scales.resize(std::max(scratch.scales.size(), in.rows * runs));
  auto rows = RoundRows(in, pool, scratch.words, [&](int row, int32_t* pairs) HWY_ATTR {
    for (int at = 0; at < in.cols; at += kRunInputs) {
      scratch.scales[row * runs + at / kRunInputs] =
          QuantizeRun(in.Row(row) + at, std::min(kRunInputs, in.cols - at),
                      reinterpret_cast<int16_t*>(pairs) + at);
    }
  });
  rows.scales = scratch.scales.data();
  rows.scale_stride = runs;
  if (matrix.encoding.values == Encoding::Values::kInt8) {
    MultiplyWith<Int8Kernel>(rows, matrix, out, pool);
  } else if (matrix.encoding.values == Encoding::Values::kInt4) {
    MultiplyWith<Int4Kernel>(rows, matrix, out, pool);
  } else {
    MultiplyWith<Fp4Kernel>(rows, matrix, out, pool);
  }
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(MultiplyIntegers);

void IntegerMatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool,
                   RoundedInputs& scratch) {
  HWY_DYNAMIC_DISPATCH(MultiplyIntegers)(in, weights, out, pool, scratch);
}

}  // namespace shardwell::cpu
#endif
