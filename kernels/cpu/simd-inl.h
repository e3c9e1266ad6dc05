// Vector helpers, compiled once for each instruction set (hence Highway's toggling guard).
#if defined(SHARDWELL_KERNELS_CPU_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDWELL_KERNELS_CPU_SIMD_INL_H_
#undef SHARDWELL_KERNELS_CPU_SIMD_INL_H_
#else
#define SHARDWELL_KERNELS_CPU_SIMD_INL_H_
#endif

#include <algorithm>
#include <limits>
#include <type_traits>

#include "base/dtype.h"
#include "hwy/cache_control.h"
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Vec = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int kLanes = hn::MaxLanes(kFloats);
inline constexpr int kRegisters = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM ? 32 : 16;
inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// From memory into the L2 cache, which can wait for more lines at once than the L1 can.
HWY_INLINE void FetchFar(const void* line) { __builtin_prefetch(line, /*rw=*/0, /*locality=*/2); }

// Calls `body` with a null pointer to the element type.
template <typename Body>
HWY_INLINE void WithType(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::kF32:
      return body(static_cast<float*>(nullptr));
    case DType::kF16:
      return body(static_cast<hwy::float16_t*>(nullptr));
    case DType::kBF16:
      return body(static_cast<hwy::bfloat16_t*>(nullptr));
  }
}

// Calls `body` with `count`, which is 1 to kMax, as a compile-time constant.
template <int kMax, typename Body>
HWY_INLINE void WithCount(int count, const Body& body) {
  if constexpr (kMax > 1) {
    if (count < kMax) return WithCount<kMax - 1>(count, body);
  }
  body(std::integral_constant<int, kMax>());
}

template <typename T>
HWY_INLINE Vec LoadAsFloats(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(kFloats, from);
  } else {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<T, Floats>(), from));
  }
}

// One vector of an array; the last may be cut short, and reads as zeros beyond its end.
template <bool kWhole>
struct Part {
  int at;
  int count;

  HWY_INLINE Vec Load(const float* array) const {
    return kWhole ? hn::LoadU(kFloats, array + at) : hn::LoadN(kFloats, array + at, count);
  }
  HWY_INLINE void Store(Vec value, float* array) const {
    kWhole ? hn::StoreU(value, kFloats, array + at) : hn::StoreN(value, kFloats, array + at, count);
  }
  // Rounds to T, saturating float16, in an array whose elements are `stride` apart.
  template <typename T>
  HWY_INLINE void Scatter(Vec value, size_t stride, T* array) const {
    if constexpr (std::is_same_v<T, hwy::float16_t>) {
      value = hn::Clamp(value, hn::Set(kFloats, -kLargestF16), hn::Set(kFloats, kLargestF16));
    }
    T rounded[kLanes];
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(value, kFloats, rounded);
    } else {
      const hn::Rebind<T, Floats> narrow;
      hn::StoreU(hn::DemoteTo(narrow, value), narrow, rounded);
    }
    for (int i = 0; i < count; ++i) array[(at + i) * stride] = rounded[i];
  }
  HWY_INLINE Vec Or(Vec value, float beyond) const {
    return kWhole ? value
                  : hn::IfThenElse(hn::FirstN(kFloats, count), value, hn::Set(kFloats, beyond));
  }
};

// Calls `body` on each Part of [0, size), so that a tail gets the same arithmetic as the rest.
template <typename Body>
HWY_INLINE void ForEachPart(int size, const Body& body) {
  int at = 0;
  for (; at + kLanes <= size; at += kLanes) body(Part<true>{at, kLanes});
  if (at < size) body(Part<false>{at, size - at});
}

// exp(x) for x <= 0. Results under 1e-26 are zero: they count for nothing beside exp(0), and their
// products would be denormal, which is slow.
HWY_INLINE Vec ExpOfNegative(Vec x) {
  const Vec lowest = hn::Set(kFloats, -60.0F);
  return hn::IfThenZeroElse(hn::Lt(x, lowest), hn::Exp(kFloats, hn::Max(x, lowest)));
}

HWY_INLINE float Highest(const float* values, int size) {
  Vec highest = hn::Set(kFloats, kMinusInfinity);
  ForEachPart(size, [&](auto part) HWY_ATTR {
    highest = hn::Max(highest, part.Or(part.Load(values), kMinusInfinity));
  });
  return hn::ReduceMax(kFloats, highest);
}

// out = exp((values - highest) * scale). Returns the sum.
HWY_INLINE float Exponentiate(const float* values, int size, float highest, float scale,
                              float* out) {
  Vec sum = hn::Zero(kFloats);
  ForEachPart(size, [&](auto part) HWY_ATTR {
    const Vec below =
        hn::Sub(part.Or(part.Load(values), kMinusInfinity), hn::Set(kFloats, highest));
    const Vec weight = ExpOfNegative(hn::Mul(below, hn::Set(kFloats, scale)));
    part.Store(weight, out);
    sum = hn::Add(sum, weight);
  });
  return hn::ReduceSum(kFloats, sum);
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
