#include "kernels/cpu/row_ops.h"

#include <cmath>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/row_ops.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

int64_t Target() { return HWY_TARGET; }

void Add(const float* a, const float* b, int size, float* out) {
  ForEachPart(size,
              [&](auto part) HWY_ATTR { part.Store(hn::Add(part.Load(a), part.Load(b)), out); });
}

void Norm(const float* in, const float* weight, float epsilon, int size, float* out) {
  Vec squares = hn::Zero(kFloats);
  ForEachPart(size, [&](auto part)
                        HWY_ATTR { squares = hn::MulAdd(part.Load(in), part.Load(in), squares); });
  const float mean = hn::ReduceSum(kFloats, squares) / static_cast<float>(size);
  const Vec scale = hn::Set(kFloats, 1 / std::sqrt(mean + epsilon));
  ForEachPart(size, [&](auto part) HWY_ATTR {
    part.Store(hn::Mul(hn::Mul(part.Load(in), scale), part.Load(weight)), out);
  });
}

void GatedSilu(const float* gate, const float* up, int size, float* out) {
  ForEachPart(size, [&](auto part) HWY_ATTR {
    // The sigmoid from exp(-|x|), which cannot overflow.
    const Vec x = part.Load(gate);
    const Vec one = hn::Set(kFloats, 1.0F);
    const Vec small = ExpOfNegative(hn::Neg(hn::Abs(x)));
    const Vec sigmoid = hn::Div(hn::IfNegativeThenElse(x, small, one), hn::Add(one, small));
    part.Store(hn::Mul(hn::Mul(x, sigmoid), part.Load(up)), out);
  });
}

namespace {

void NormAndRotate(const float* weight, float epsilon, const float* angles, int size, float* head) {
  if (weight != nullptr) Norm(head, weight, epsilon, size, head);
  const int half = size / 2;
  ForEachPart(half, [&](auto part) HWY_ATTR {
    const Vec x = part.Load(head);
    const Vec y = part.Load(head + half);
    const Vec cos = part.Load(angles);
    const Vec sin = part.Load(angles + half);
    part.Store(hn::NegMulAdd(y, sin, hn::Mul(x, cos)), head);
    part.Store(hn::MulAdd(x, sin, hn::Mul(y, cos)), head + half);
  });
}

// Rounds a head to T and writes its elements `stride` apart.
template <typename T>
void StoreHead(const float* head, int size, size_t stride, T* to) {
  ForEachPart(size, [&](auto part) HWY_ATTR {
    Vec values = part.Load(head);
    if constexpr (std::is_same_v<T, hwy::float16_t>) {
      values = hn::Clamp(values, hn::Set(kFloats, -kLargestF16), hn::Set(kFloats, kLargestF16));
    }
    T rounded[kLanes];
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(values, kFloats, rounded);
    } else {
      const hn::Rebind<T, Floats> narrow;
      hn::StoreU(hn::DemoteTo(narrow, values), narrow, rounded);
    }
    for (int i = 0; i < part.count; ++i) to[(part.at + i) * stride] = rounded[i];
  });
}

}  // namespace

void RotateAndStore(const AttentionLayer& layer, const PagedKv& pool, const uint32_t* pages,
                    int position, const float* angles, float* qkv) {
  const int dim = pool.shape().head_dim;
  const uint32_t page = pages[position / kPageTokens];
  const size_t slot = position % kPageTokens;
  float* head = qkv;
  for (int h = 0; h < layer.query_heads; ++h, head += dim) {
    NormAndRotate(layer.query_norm, layer.norm_epsilon, angles, dim, head);
  }
  WithType(pool.shape().dtype, [&]<typename T>(T* /*type*/) HWY_ATTR {
    const bool has_keys = pool.HasKeys(layer.index);
    for (int h = 0; has_keys && h < pool.shape().heads; ++h, head += dim) {
      NormAndRotate(layer.key_norm, layer.norm_epsilon, angles, dim, head);
      StoreHead(head, dim, kPageTokens, pool.Tile<T>(page, layer.index, h, 0) + slot);
    }
    for (int h = 0; h < pool.shape().heads; ++h, head += dim) {
      T* values = pool.Tile<T>(page, layer.index, h, has_keys ? 1 : 0);
      StoreHead(head, dim, 1, values + slot * pool.padded_dim());
    }
  });
}

bool Finite(const float* values, int size) {
  auto finite = hn::FirstN(kFloats, kLanes);
  ForEachPart(
      size, [&](auto part) HWY_ATTR { finite = hn::And(finite, hn::IsFinite(part.Load(values))); });
  return hn::AllTrue(kFloats, finite);
}

float Maximum(const float* values, int size) { return Highest(values, size); }

float Weights(const float* values, int size, float highest, float scale, float* out) {
  // Summed in runs, so that a large vocabulary's small weights are not rounded away.
  constexpr int kRun = 512;
  double sum = 0;
  for (int at = 0; at < size; at += kRun) {
    sum += Exponentiate(values + at, std::min(kRun, size - at), highest, scale, out + at);
  }
  return static_cast<float>(sum);
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(Target);
HWY_EXPORT(Add);
HWY_EXPORT(Norm);
HWY_EXPORT(GatedSilu);
HWY_EXPORT(RotateAndStore);
HWY_EXPORT(Finite);
HWY_EXPORT(Maximum);
HWY_EXPORT(Weights);

std::string_view InstructionSet() { return hwy::TargetName(HWY_DYNAMIC_DISPATCH(Target)()); }

void AddRows(const float* a, const float* b, int size, float* out) {
  HWY_DYNAMIC_DISPATCH(Add)(a, b, size, out);
}

void NormRow(const float* in, const float* weight, float epsilon, int size, float* out) {
  HWY_DYNAMIC_DISPATCH(Norm)(in, weight, epsilon, size, out);
}

void GatedSiluRow(const float* gate, const float* up, int size, float* out) {
  HWY_DYNAMIC_DISPATCH(GatedSilu)(gate, up, size, out);
}

void RotateAndStoreRow(const AttentionLayer& layer, const PagedKv& pool, const uint32_t* pages,
                       int position, const float* angles, float* qkv) {
  HWY_DYNAMIC_DISPATCH(RotateAndStore)(layer, pool, pages, position, angles, qkv);
}

bool AllFinite(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(Finite)(values.data(), static_cast<int>(values.size()));
}

float HighestOf(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(Maximum)(values.data(), static_cast<int>(values.size()));
}

float ExponentiateRow(std::span<const float> values, float highest, float scale, float* out) {
  return HWY_DYNAMIC_DISPATCH(Weights)(values.data(), static_cast<int>(values.size()), highest,
                                       scale, out);
}

}  // namespace shardwell::cpu
#endif
