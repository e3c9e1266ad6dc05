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

template <typename T>
struct FloatKernel : FloatSums {
  using Input = float;
  using Weight = T;
  static constexpr int kStepInputs = 1;

  static HWY_INLINE Step<Vec> Load(const T* from) {
    if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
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

int Width() { return kWidth; }

void Multiply(View in, const PackedMatrix& matrix, View out, ThreadPool& pool) {
  WithType(matrix.dtype, [&]<typename T>(T* /*type*/) HWY_ATTR {
    MultiplyWith<FloatKernel<T>>({in.Row(0), in.stride}, matrix, out, pool);
  });
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(Width);
HWY_EXPORT(Multiply);

int PanelWidth() { return HWY_DYNAMIC_DISPATCH(Width)(); }

void MatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(Multiply)(in, weights, out, pool);
}

}  // namespace shardwell::cpu
#endif
