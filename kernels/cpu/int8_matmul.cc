// Matrix products with 8-bit weights, whose inputs are quantized to 16-bit integers.
#include <algorithm>
#include <limits>

#include "kernels/cpu/paired_matmul.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/int8_matmul.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/matmul-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {
namespace {

using Ints = hn::RebindToSigned<Floats>;
using Shorts = hn::Repartition<int16_t, Ints>;

// A run is the inputs that share a scale. It is short enough that its sum cannot overflow 32 bits.
constexpr int kRunInputs = 512;
constexpr int kLargestInput = std::numeric_limits<int16_t>::max();
static_assert(int64_t{127} * kLargestInput * kRunInputs <= std::numeric_limits<int32_t>::max());

// The Kernel (see matmul-inl.h) for Packing::kInt8Pairs.
struct Int8Kernel {
  // An Input holds two 16-bit integers.
  using Input = int32_t;
  using Weight = int8_t;
  using Sum = hn::Vec<Ints>;
  static constexpr int kStepInputs = 2;
  static constexpr int kRunSteps = kRunInputs / kStepInputs;

  static HWY_INLINE Sum Start(const Tile<Int8Kernel>& /*tile*/, int /*row*/, size_t /*column*/) {
    return hn::Zero(Ints());
  }

  static HWY_INLINE StepWeights<hn::Vec<Shorts>> Load(const int8_t* from) {
    const hn::Rebind<int8_t, Shorts> bytes;
    return {hn::PromoteTo(Shorts(), hn::Load(bytes, from)),
            hn::PromoteTo(Shorts(), hn::Load(bytes, from + kPanelWidth))};
  }

  static HWY_INLINE Sum MulAdd(int32_t pair, hn::Vec<Shorts> weights, Sum sum) {
    const auto inputs = hn::BitCast(Shorts(), hn::Set(Ints(), pair));
#if HWY_ARCH_X86
    // On x86, Highway leaves this second accumulator unchanged.
    Sum unused = sum;
    return hn::ReorderWidenMulAccumulate(Ints(), inputs, weights, sum, unused);
#else
    return hn::Add(sum, hn::WidenMulPairwiseAdd(Ints(), inputs, weights));
#endif
  }

  // Scales a run's integer sum, and adds it to the bias or to the earlier runs' result.
  static HWY_INLINE Vec Finish(const Tile<Int8Kernel>& tile, int row, size_t column, Sum sum) {
    const Vec scale = hn::Mul(hn::LoadU(kFloats, tile.weight_scales + column),
                              hn::Set(kFloats, *tile.in.From(row).scales));
    return hn::MulAdd(hn::ConvertTo(kFloats, sum), scale,
                      hn::LoadU(kFloats, tile.start + row * tile.start_stride + column));
  }
};

// Quantizes one run of inputs, and returns its scale, which is NaN if an input is not finite. It
// writes whole vectors, so `out` needs room beyond `size`.
float QuantizeRun(const float* in, int size, int16_t* out) {
  // The largest magnitude starts from this, so that a run of zeros does not get a scale of zero.
  constexpr float kNegligible = 1e-30F;
  Vec largest = hn::Set(kFloats, kNegligible);
  // This sums x * 0, which is NaN if x is infinite or NaN, and zero otherwise.
  Vec zero_or_nan = hn::Zero(kFloats);
  ForEachPart(size, [&](auto part) HWY_ATTR {
    largest = hn::Max(largest, hn::Abs(part.Load(in)));
    zero_or_nan = hn::MulAdd(part.Load(in), hn::Zero(kFloats), zero_or_nan);
  });
  const float scale = hn::ReduceMax(kFloats, largest) / kLargestInput;
  const Vec inverse = hn::Set(kFloats, 1 / scale);
  ForEachPart(size, [&](auto part) HWY_ATTR {
    const hn::Rebind<int16_t, Floats> shorts;
    hn::StoreU(hn::DemoteTo(shorts, hn::NearestInt(hn::Mul(part.Load(in), inverse))), shorts,
               out + part.at);
  });
  return scale + hn::ReduceSum(kFloats, zero_or_nan);
}

}  // namespace

void MultiplyInt8(View in, const PackedMatrix& matrix, View out, ThreadPool& pool,
                  RoundedInputs& scratch) {
  const size_t runs = CeilDiv(in.cols, kRunInputs);
  scratch.scales.resize(std::max(scratch.scales.size(), in.rows * runs));
  auto rows = RoundRows(in, pool, scratch.pairs, [&](int row, int32_t* pairs) HWY_ATTR {
    for (int at = 0; at < in.cols; at += kRunInputs) {
      scratch.scales[row * runs + at / kRunInputs] =
          QuantizeRun(in.Row(row) + at, std::min(kRunInputs, in.cols - at),
                      reinterpret_cast<int16_t*>(pairs) + at);
    }
  });
  rows.scales = scratch.scales.data();
  rows.scale_stride = runs;
  MultiplyWith<Int8Kernel>(rows, matrix, out, pool);
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(MultiplyInt8);

void Int8MatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool,
                RoundedInputs& scratch) {
  HWY_DYNAMIC_DISPATCH(MultiplyInt8)(in, weights, out, pool, scratch);
}

}  // namespace shardwell::cpu
#endif
