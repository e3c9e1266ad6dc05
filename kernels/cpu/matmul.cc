// Matrix products in float32, for weights of any floating-point type.
#include "kernels/cpu/matmul.h"

#include <cstdint>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/matmul-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {
namespace {

// The Kernel (see matmul-inl.h) for Packing::kSingles. It widens weights of type T as it loads
// them.
template <typename T>
struct FloatKernel : FloatSums {
  using Input = float;
  using Weight = T;
  static constexpr int kStepInputs = 1;

  static HWY_INLINE StepWeights<Vec> Load(const T* from) {
    if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
      // Each 32-bit word holds one weight of each vector (see PackedMatrix::SlotOf).
      const hn::RebindToUnsigned<Floats> words;
      const auto pairs = hn::Load(words, reinterpret_cast<const uint32_t*>(from));
      return {hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs)),
              hn::BitCast(kFloats, hn::And(pairs, hn::Set(words, 0xFFFF0000U)))};
    } else {
      return {LoadAsFloats(from), LoadAsFloats(from + kLanes)};
    }
  }

  static HWY_INLINE Vec MulAdd(float input, Vec weights, Vec sum) {
    return hn::MulAdd(hn::Set(kFloats, input), weights, sum);
  }
};

}  // namespace

int TargetPanelWidth() { return kPanelWidth; }

void Multiply(View in, const PackedMatrix& matrix, View out, ThreadPool& pool) {
  WithType(matrix.dtype, [&]<typename T>(T* /*type*/) HWY_ATTR {
    MultiplyWith<FloatKernel<T>>({in.Row(0), in.stride}, matrix, out, pool);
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
