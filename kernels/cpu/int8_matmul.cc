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

constexpr int kRunInputs = 512;
constexpr int kLargestInput = std::numeric_limits<int16_t>::max();
static_assert(int64_t{127} * kLargestInput * kRunInputs <= std::numeric_limits<int32_t>::max());

struct Int8Kernel {
  using Input = int32_t;  // Two inputs.
  using Weight = int8_t;
  using Sum = hn::Vec<Ints>;
  static constexpr int kStepInputs = 2;
  static constexpr int kRunSteps = kRunInputs / kStepInputs;

  static HWY_INLINE Sum Start(const Tile<Int8Kernel>& /*tile*/, int /*row*/, size_t /*column*/) {
    return hn::Zero(Ints());
  }

  static HWY_INLINE Step<hn::Vec<Shorts>> Load(const int8_t* from) {
    const hn::Rebind<int8_t, Shorts> bytes;
    return {hn::PromoteTo(Shorts(), hn::Load(bytes, from)),
            hn::PromoteTo(Shorts(), hn::Load(bytes, from + kWidth))};
  }

  static HWY_INLINE Sum MulAdd(int32_t pair, hn::Vec<Shorts> weights, Sum sum) {
    const auto inputs = hn::BitCast(Shorts(), hn::Set(Ints(), pair));
#if HWY_ARCH_X86
    Sum unused = sum;
    return hn::ReorderWidenMulAccumulate(Ints(), inputs, weights, sum, unused);
#else
    return hn::Add(sum, hn::WidenMulPairwiseAdd(Ints(), inputs, weights));
#endif
  }

  static HWY_INLINE Vec Finish(const Tile<Int8Kernel>& tile, int row, size_t column, Sum sum) {
    const Vec scale = hn::Mul(hn::LoadU(kFloats, tile.weight_scales + column),
                              hn::Set(kFloats, *tile.in.From(row).scales));
    return hn::MulAdd(hn::ConvertTo(kFloats, sum), scale,
                      hn::LoadU(kFloats, tile.start + row * tile.start_stride + column));
  }
};

// Writes whole vectors. Returns the scale, which is NaN if an input is not finite.
float RoundRun(const float* in, int size, int16_t* out) {
  constexpr float kNegligible = 1e-30F;
  Vec largest = hn::Set(kFloats, kNegligible);
  Vec broken = hn::Zero(kFloats);
  ForEachPart(size, [&](auto part) HWY_ATTR {
    largest = hn::Max(largest, hn::Abs(part.Load(in)));
    broken = hn::MulAdd(part.Load(in), hn::Zero(kFloats), broken);
  });
  const float scale = hn::ReduceMax(kFloats, largest) / kLargestInput;
  const Vec inverse = hn::Set(kFloats, 1 / scale);
  ForEachPart(size, [&](auto part) HWY_ATTR {
    const hn::Rebind<int16_t, Floats> narrow;
    hn::StoreU(hn::DemoteTo(narrow, hn::NearestInt(hn::Mul(part.Load(in), inverse))), narrow,
               out + part.at);
  });
  return scale + hn::ReduceSum(kFloats, broken);
}

}  // namespace

void MultiplyInt8(View in, const PackedMatrix& matrix, View out, ThreadPool& pool,
                  RoundedRows& scratch) {
  const size_t runs = CeilDiv(in.cols, kRunInputs);
  scratch.scales.resize(std::max(scratch.scales.size(), in.rows * runs));
  auto rows = RoundRows(in, pool, scratch.pairs, [&](int row, int32_t* pairs) HWY_ATTR {
    for (int at = 0; at < in.cols; at += kRunInputs) {
      scratch.scales[row * runs + at / kRunInputs] =
          RoundRun(in.Row(row) + at, std::min(kRunInputs, in.cols - at),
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
                RoundedRows& scratch) {
  HWY_DYNAMIC_DISPATCH(MultiplyInt8)(in, weights, out, pool, scratch);
}

}  // namespace shardwell::cpu
#endif
