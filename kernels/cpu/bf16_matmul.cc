#include "absl/log/log.h"
#include "kernels/cpu/paired_matmul.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/bf16_matmul.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/matmul-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

bool IsFast() { return HWY_TARGET == HWY_AVX3_ZEN4; }

#if HWY_TARGET == HWY_AVX3_ZEN4
namespace {

using Halves = hn::Repartition<hwy::bfloat16_t, Floats>;

struct Bf16Kernel : FloatSums {
  using Input = int32_t;  // Two inputs.
  using Weight = hwy::bfloat16_t;
  static constexpr int kStepInputs = 2;

  static HWY_INLINE Step<hn::Vec<Halves>> Load(const Weight* from) {
    return {hn::Load(Halves(), from), hn::Load(Halves(), from + kWidth)};
  }

  static HWY_INLINE Vec MulAdd(int32_t pair, hn::Vec<Halves> weights, Vec sum) {
    const auto inputs = hn::BitCast(Halves(), hn::Set(hn::RebindToSigned<Floats>(), pair));
    Vec unused = sum;
    return hn::ReorderWidenMulAccumulate(kFloats, inputs, weights, sum, unused);
  }
};

}  // namespace

void MultiplyBf16(View in, const PackedMatrix& matrix, View out, ThreadPool& pool,
                  RoundedRows& scratch) {
  const auto rows = RoundRows(in, pool, scratch.pairs, [&](int row, int32_t* pairs) HWY_ATTR {
    ForEachPart(in.cols, [&](auto part) HWY_ATTR {
      const hn::Rebind<hwy::bfloat16_t, Floats> narrow;
      hn::StoreU(hn::DemoteTo(narrow, part.Load(in.Row(row))), narrow,
                 reinterpret_cast<hwy::bfloat16_t*>(pairs) + part.at);
    });
  });
  MultiplyWith<Bf16Kernel>(rows, matrix, out, pool);
}
#else
void MultiplyBf16(View /*in*/, const PackedMatrix& /*matrix*/, View /*out*/, ThreadPool& /*pool*/,
                  RoundedRows& /*scratch*/) {
  LOG(FATAL) << "this CPU has no fast bfloat16";
}
#endif

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(IsFast);
HWY_EXPORT(MultiplyBf16);

bool HasFastBf16() { return HWY_DYNAMIC_DISPATCH(IsFast)(); }

void Bf16MatMul(View in, const PackedMatrix& weights, View out, ThreadPool& pool,
                RoundedRows& scratch) {
  HWY_DYNAMIC_DISPATCH(MultiplyBf16)(in, weights, out, pool, scratch);
}

}  // namespace shardwell::cpu
#endif
