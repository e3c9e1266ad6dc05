// Vector helpers on top of the Highway library. This file is compiled once for each instruction
// set, which is why its include guard toggles.
#if defined(SHARDWELL_KERNELS_CPU_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDWELL_KERNELS_CPU_SIMD_INL_H_
#undef SHARDWELL_KERNELS_CPU_SIMD_INL_H_
#else
#define SHARDWELL_KERNELS_CPU_SIMD_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "base/dtype.h"
#include "hwy/cache_control.h"
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "kernels/cpu/cache_line.h"

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Floats is Highway's tag for a vector of at most 16 floats, and Vec is such a vector.
using Floats = hn::CappedTag<float, 16>;
using Vec = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int kLanes = hn::MaxLanes(kFloats);
// The number of vector registers, which decides the size of a tile.
inline constexpr int kRegisters = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM ? 32 : 16;
inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

#if HWY_TARGET == HWY_AVX3_ZEN4

// A vector of bfloat16 numbers. Each of its kLanes 32-bit words is a *pair* of them.
using Bf16s = hn::Repartition<hwy::bfloat16_t, Floats>;
using Bf16Vec = hn::Vec<Bf16s>;
inline constexpr Bf16s kBf16s;

// Adds to each lane of `sum` the dot product of `pair` with that lane's pair of `pairs`.
HWY_INLINE Vec AddPairProducts(int32_t pair, Bf16Vec pairs, Vec sum) {
  const auto broadcast = hn::BitCast(kBf16s, hn::Set(hn::RebindToSigned<Floats>(), pair));
  // On x86, Highway leaves this second accumulator unchanged.
  Vec unused = sum;
  return hn::ReorderWidenMulAccumulate(kFloats, broadcast, pairs, sum, unused);
}

HWY_INLINE void StorePairs(Bf16Vec pairs, int32_t* to) {
  const hn::RebindToSigned<Floats> words;
  hn::StoreU(hn::BitCast(words, pairs), words, to);
}

// Rounds `size` floats to pairs of bfloat16, and pads those with zeros to a whole vector.
HWY_INLINE void RoundToPairs(const float* from, int size, int32_t* to) {
  int at = 0;
  for (; at + 2 * kLanes <= size; at += 2 * kLanes) {
    StorePairs(hn::OrderedDemote2To(kBf16s, hn::LoadU(kFloats, from + at),
                                    hn::LoadU(kFloats, from + at + kLanes)),
               to + at / 2);
  }
  if (at == size) return;
  const Vec second = hn::LoadN(kFloats, from + at + kLanes, std::max(0, size - at - kLanes));
  StorePairs(hn::OrderedDemote2To(kBf16s, hn::LoadN(kFloats, from + at, size - at), second),
             to + at / 2);
}

#endif

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL

// Adds to each 32-bit lane of `sum` the dot product of that lane's four unsigned and four signed
// bytes. With the intrinsic, GCC reorders and copies sums until they no longer fit the registers.
template <typename Unsigned, typename Signed, typename Sum>
HWY_INLINE Sum AddQuadProducts(Unsigned left, Signed right, Sum sum) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
  return sum;
}

#elif HWY_TARGET == HWY_AVX2

// AVX2 has no such instruction, so here each 32-bit lane of `sum` is two 16-bit sums, which take
// two of the products each. Those two must add up within 16 bits, but the sums may wrap around.
template <typename Unsigned, typename Signed, typename Sum>
HWY_INLINE Sum AddQuadProducts(Unsigned left, Signed right, Sum sum) {
  __m256i products;
  asm volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
               : "+x"(sum.raw), "=&x"(products)
               : "x"(left.raw), "x"(right.raw));
  return sum;
}

#endif

// Prefetches a cache line into the L2 cache, which can have more misses outstanding than the L1.
HWY_INLINE void PrefetchToL2(const void* line) {
  __builtin_prefetch(line, /*rw=*/0, /*locality=*/2);
}

// Calls `body` with a null pointer to the C++ type of `dtype`, so that a generic lambda can name
// that type.
template <typename Body>
HWY_INLINE void WithType(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::kF32:
      return body(static_cast<float*>(nullptr));
    case DType::kF16:
      return body(static_cast<hwy::float16_t*>(nullptr));
    case DType::kBF16:
      return body(static_cast<hwy::bfloat16_t*>(nullptr));
    case DType::kFp8:
      HWY_ABORT("FP8 needs a scale");
  }
}

// Calls `body` with `count` as a compile-time constant. `count` must be from 1 to kMax.
template <int kMax, typename Body>
HWY_INLINE void WithCount(int count, const Body& body) {
  if constexpr (kMax > 1) {
    if (count < kMax) return WithCount<kMax - 1>(count, body);
  }
  body(std::integral_constant<int, kMax>());
}

// Loads kLanes elements of type T, and widens them to float32.
template <typename T>
HWY_INLINE Vec LoadAsFloats(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(kFloats, from);
  } else {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<T, Floats>(), from));
  }
}

// The elements of an array that one vector covers: `count` of them, starting at index `at`. Only an
// array's last part can be shorter than a vector, and it loads zeros in its unused lanes.
template <bool kWhole>
struct Part {
  int at;
  int count;

  HWY_INLINE Vec Load(const float* array) const {
    return kWhole ? hn::LoadU(kFloats, array + at) : hn::LoadN(kFloats, array + at, count);
  }
  HWY_INLINE void Store(Vec value, float* array) const {
    if constexpr (kWhole) {
      hn::StoreU(value, kFloats, array + at);
    } else {
      hn::StoreN(value, kFloats, array + at, count);
    }
  }
  // Rounds `value` to T, and stores it in an array whose elements are `stride` apart. A value that
  // is too large for float16 saturates.
  template <typename T>
  HWY_INLINE void Scatter(Vec value, size_t stride, T* array) const {
    if constexpr (std::is_same_v<T, hwy::float16_t>) {
      value = hn::Clamp(value, hn::Set(kFloats, -kMaxF16), hn::Set(kFloats, kMaxF16));
    }
    T rounded[kLanes];
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(value, kFloats, rounded);
    } else {
      const hn::Rebind<T, Floats> rounded_tag;
      hn::StoreU(hn::DemoteTo(rounded_tag, value), rounded_tag, rounded);
    }
    for (int i = 0; i < count; ++i) array[(at + i) * stride] = rounded[i];
  }
  // Returns `value` with `fill` in the lanes that lie past the array's end.
  HWY_INLINE Vec FillUnusedLanes(Vec value, float fill) const {
    return kWhole ? value
                  : hn::IfThenElse(hn::FirstN(kFloats, count), value, hn::Set(kFloats, fill));
  }
};

// Calls `body` on each Part of [0, size), so that a tail gets the same arithmetic as the rest.
template <typename Body>
HWY_INLINE void ForEachPart(int size, const Body& body) {
  int at = 0;
  for (; at + kLanes <= size; at += kLanes) body(Part<true>{at, kLanes});
  if (at < size) body(Part<false>{at, size - at});
}

// Returns exp(x) for x <= 0. Results under 1e-26 become zero: they are negligible beside exp(0),
// and their products would be denormal, which is slow.
HWY_INLINE Vec ExpOfNegative(Vec x) {
  const Vec lowest = hn::Set(kFloats, -60.0F);
  return hn::IfThenZeroElse(hn::Lt(x, lowest), hn::Exp(kFloats, hn::Max(x, lowest)));
}

// The sigmoid is computed from exp(-|x|), which cannot overflow.
HWY_INLINE Vec Sigmoid(Vec x) {
  const Vec one = hn::Set(kFloats, 1.0F);
  const Vec exp_neg_abs = ExpOfNegative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfNegativeThenElse(x, exp_neg_abs, one), hn::Add(one, exp_neg_abs));
}

HWY_INLINE float SumOfSquares(const float* values, int size) {
  Vec squares = hn::Zero(kFloats);
  ForEachPart(size, [&](auto part) HWY_ATTR {
    squares = hn::MulAdd(part.Load(values), part.Load(values), squares);
  });
  return hn::ReduceSum(kFloats, squares);
}

// Applies an RMS norm. `weight` may be null, and `out` may be the same array as `in`.
inline void RmsNorm(const float* in, const float* weight, float epsilon, int size, float* out) {
  const float mean = SumOfSquares(in, size) / static_cast<float>(size);
  const Vec scale = hn::Set(kFloats, 1 / std::sqrt(mean + epsilon));
  ForEachPart(size, [&](auto part) HWY_ATTR {
    const Vec normed = hn::Mul(part.Load(in), scale);
    part.Store(weight != nullptr ? hn::Mul(normed, part.Load(weight)) : normed, out);
  });
}

// Returns the largest magnitude of `size` values, or NaN if one of them is not finite. It is never
// zero, so that it can be divided by.
HWY_INLINE float LargestMagnitudeOrNaN(const float* values, int size) {
  constexpr float kNegligible = 1e-30F;
  // Without the sign bit, floats are ordered like their bit patterns, and NaN is above all others.
  const hn::RebindToSigned<Floats> ints;
  auto largest = hn::BitCast(ints, hn::Set(kFloats, kNegligible));
  ForEachPart(size, [&](auto part) HWY_ATTR {
    largest = hn::Max(largest, hn::BitCast(ints, hn::Abs(part.Load(values))));
  });
  const auto magnitude = hwy::BitCastScalar<float>(hn::ReduceMax(ints, largest));
  return std::isfinite(magnitude) ? magnitude : NAN;
}

// Returns the largest of `size` values.
HWY_INLINE float Highest(const float* values, int size) {
  Vec highest = hn::Set(kFloats, kMinusInfinity);
  ForEachPart(size, [&](auto part) HWY_ATTR {
    highest = hn::Max(highest, part.FillUnusedLanes(part.Load(values), kMinusInfinity));
  });
  return hn::ReduceMax(kFloats, highest);
}

// Computes out = exp((values - highest) * scale), and returns the sum.
HWY_INLINE float Exponentiate(const float* values, int size, float highest, float scale,
                              float* out) {
  Vec sum = hn::Zero(kFloats);
  ForEachPart(size, [&](auto part) HWY_ATTR {
    const Vec shifted =
        hn::Sub(part.FillUnusedLanes(part.Load(values), kMinusInfinity), hn::Set(kFloats, highest));
    const Vec weight = ExpOfNegative(hn::Mul(shifted, hn::Set(kFloats, scale)));
    part.Store(weight, out);
    sum = hn::Add(sum, weight);
  });
  return hn::ReduceSum(kFloats, sum);
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
