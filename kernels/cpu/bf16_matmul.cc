// Matrix products with AVX-512's bfloat16 dot-product instruction, for bfloat16 and FP8 weights.
#include "absl/log/log.h"
#include "kernels/cpu/rounded_matmul.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/bf16_matmul.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/fp8-inl.h"
#include "kernels/cpu/matmul-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

bool TargetHasFastBf16() { return HWY_TARGET == HWY_AVX3_ZEN4; }

#if HWY_TARGET == HWY_AVX3_ZEN4
namespace {

// A base for the Kernels (see matmul_tile-inl.h) of Packing::kBf16Pairs.
template <typename Weight>
struct Bf16Products {
  // An Input holds two bfloat16 values.
  using Input = int32_t;
  static constexpr size_t kStepBytes = kPanelWidth * 2 * sizeof(Weight);

  static HWY_INLINE StepWeights<Bf16Vec> Load(const std::byte* step) {
    const auto* from = reinterpret_cast<const Weight*>(step);
    return {LoadBf16s(from), LoadBf16s(from + kPanelWidth)};
  }

  static HWY_INLINE Vec MulAdd(int32_t pair, Bf16Vec weights, Vec sum) {
    return AddPairProducts(pair, weights, sum);
  }
};

struct Bf16Kernel : Bf16Products<hwy::bfloat16_t> {
  static constexpr bool kQuantized = false;
};

struct Fp8Kernel : Bf16Products<Fp8Bits> {
  using Sums = Floats;
  static constexpr bool kQuantized = true;
  static constexpr float kUnit = kFp8Unit;
};

}  // namespace

void MultiplyBf16(View in, const PackedMatrix& matrix, View out, ThreadPool& pool,
                  RoundedInputs& scratch) {
  const auto rows = RoundRows(in, pool, scratch.words, [&](int row, int32_t* pairs) HWY_ATTR {
    RoundToPairs(in.Row(row), in.cols, pairs);
  });
  if (matrix.encoding.quantized()) {
    MultiplyWith<Fp8Kernel>(rows, matrix, out, pool);
  } else {
    MultiplyWith<Bf16Kernel>(rows, matrix, out, pool);
  }
}

#else
void MultiplyBf16(View /*in*/, const PackedMatrix& /*matrix*/, View /*out*/, ThreadPool& /*pool*/,
                  RoundedInputs& /*scratch*/) {
  LOG(FATAL) << "this CPU has no fast bfloat16";
}
#endif

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(TargetHasFastBf16);
HWY_EXPORT(MultiplyBf16);

bool HasFastBf16() { return HWY_DYNAMIC_DISPATCH(TargetHasFastBf16)(); }

void Bf16MatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool,
                RoundedInputs& scratch) {
  HWY_DYNAMIC_DISPATCH(MultiplyBf16)(in, weights, out, pool, scratch);
}

}  // namespace shardwell::cpu
#endif
