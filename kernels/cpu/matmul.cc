// Matrix products in float32, for weights of any floating-point type, including FP8.
#include "kernels/cpu/matmul.h"

#include <cstdint>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/fp8-inl.h"
#include "kernels/cpu/matmul-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {
namespace {

// A base for the Kernels (see matmul_tile-inl.h) of Packing::kSingles.
struct FloatProducts {
  using Input = float;

  static HWY_INLINE Vec MulAdd(float input, Vec weights, Vec sum) {
    return hn::MulAdd(hn::Set(kFloats, input), weights, sum);
  }
};

// Widens weights of type T as it loads them.
template <typename T>
struct FloatKernel : FloatProducts {
  static constexpr size_t kStepBytes = kPanelWidth * sizeof(T);
  static constexpr bool kQuantized = false;

  static HWY_INLINE StepWeights<Vec> Load(const std::byte* step) {
    const T* from = reinterpret_cast<const T*>(step);
    if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
      // Each 32-bit word holds one weight of each vector (see packed_matrix.cc).
      const hn::RebindToUnsigned<Floats> words;
      const auto pairs = hn::Load(words, reinterpret_cast<const uint32_t*>(from));
      return {hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs)),
              hn::BitCast(kFloats, hn::And(pairs, hn::Set(words, 0xFFFF0000U)))};
    } else {
      return {LoadAsFloats(from), LoadAsFloats(from + kLanes)};
    }
  }
};

// Widens FP8 weights by way of float16. Unlike LoadFp8, it takes two vectors at once and does not
// look for NaN.
struct Fp8Kernel : FloatProducts {
  using Sums = Floats;
  static constexpr size_t kStepBytes = kPanelWidth;
  static constexpr bool kQuantized = true;
  static constexpr float kUnit = 256;

  static HWY_INLINE StepWeights<Vec> Load(const std::byte* step) {
    const hn::Repartition<int16_t, Floats> shorts;
    const auto bits = hn::AndNot(hn::Set(shorts, 0x4000),
                                 LoadShiftedFp8(shorts, reinterpret_cast<const Fp8Bits*>(step)));
    const hn::Half<decltype(shorts)> half;
    const hn::Rebind<hwy::float16_t, Floats> f16s;
    return {hn::PromoteTo(kFloats, hn::BitCast(f16s, hn::LowerHalf(half, bits))),
            hn::PromoteTo(kFloats, hn::BitCast(f16s, hn::UpperHalf(half, bits)))};
  }
};

}  // namespace

int TargetPanelWidth() { return kPanelWidth; }

void Multiply(View in, const PackedMatrix& matrix, View out, ThreadPool& pool) {
  const InputRows<float> rows{in.Row(0), in.stride};
  if (matrix.encoding.quantized()) return MultiplyWith<Fp8Kernel>(rows, matrix, out, pool);
  WithType(matrix.encoding.float_dtype, [&]<typename T>(T* /*type*/) HWY_ATTR {
    MultiplyWith<FloatKernel<T>>(rows, matrix, out, pool);
  });
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(TargetPanelWidth);
HWY_EXPORT(Multiply);

int PanelWidth() { return HWY_DYNAMIC_DISPATCH(TargetPanelWidth)(); }

void MatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(Multiply)(in, weights, out, pool);
}

}  // namespace shardwell::cpu
#endif
