// Widens FP8 numbers, as attention and the matrix products read them. This file is compiled once
// for each instruction set, which is why its include guard toggles.
#if defined(SHARDWELL_KERNELS_CPU_FP8_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDWELL_KERNELS_CPU_FP8_INL_H_
#undef SHARDWELL_KERNELS_CPU_FP8_INL_H_
#else
#define SHARDWELL_KERNELS_CPU_FP8_INL_H_
#endif

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/fp8.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

// The bits of an E4M3 number.
using Fp8Bits = int8_t;

// Loads an FP8 number into each 16-bit lane, with its sign in the top two bits and its magnitude in
// the next seven. Once the second bit is cleared, that is the float16 which is 256 times smaller,
// even if the number is subnormal.
template <typename Words>
HWY_INLINE hn::Vec<Words> LoadShiftedFp8(Words words, const Fp8Bits* from) {
  return hn::ShiftLeft<7>(hn::PromoteTo(words, hn::LoadU(hn::Rebind<Fp8Bits, Words>(), from)));
}

// LoadFp8 loads kLanes FP8 numbers, each divided by kFp8Unit, exactly. Attention multiplies by that
// as part of a head's scale.
#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2
// These instruction sets cannot convert float16. Highway's substitute is slow, and loses NaN.
inline constexpr float kFp8Unit = 1;

HWY_INLINE Vec LoadFp8(const Fp8Bits* from) {
  static constexpr std::array kNumbers = [] {
    std::array<float, 256> numbers{};
    for (size_t bits = 0; bits < numbers.size(); ++bits) numbers[bits] = WidenFp8(bits);
    return numbers;
  }();
  const auto at = [from](int i) { return kNumbers[static_cast<uint8_t>(from[i])]; };
  return hn::Dup128VecFromValues(kFloats, at(0), at(1), at(2), at(3));
}
#else
inline constexpr float kFp8Unit = 256;

HWY_INLINE Vec LoadFp8(const Fp8Bits* from) {
  const hn::Rebind<int16_t, Floats> words;
  const auto shifted = LoadShiftedFp8(words, from);
  // Only NaN's magnitude carries when 1 is added to it. So the XOR clears the top bit of the
  // exponent for every number, and sets it for NaN.
  const auto carried = hn::And(hn::Add(shifted, hn::Set(words, 0x80)), hn::Set(words, 0x4000));
  const hn::Rebind<hwy::float16_t, Floats> halves;
  return hn::PromoteTo(kFloats, hn::BitCast(halves, hn::Xor(shifted, carried)));
}
#endif

// Loads kLanes elements of a pool of any type.
template <typename T>
HWY_INLINE Vec LoadStored(const T* from) {
  if constexpr (std::is_same_v<T, Fp8Bits>) {
    return LoadFp8(from);
  } else {
    return LoadAsFloats(from);
  }
}

// Writes what LoadFp8 gives for `count` elements, which must be whole vectors, and returns `to`.
// Meanwhile it prefetches as many from `next`.
HWY_INLINE float* WidenStored(const Fp8Bits* from, const Fp8Bits* next, size_t count, float* to) {
  for (size_t i = 0; i < count; i += kLanes) {
    PrefetchToL2(next + i);
    hn::StoreU(LoadFp8(from + i), kFloats, to + i);
  }
  return to;
}

#if HWY_TARGET == HWY_AVX3_ZEN4

// These two load 2 * kLanes numbers as bfloat16. FP8 numbers are divided by kFp8Unit, exactly.
HWY_INLINE Bf16Vec LoadBf16s(const hwy::bfloat16_t* from) { return hn::LoadU(kBf16s, from); }

HWY_INLINE Bf16Vec LoadBf16s(const Fp8Bits* from) {
  // The magnitudes that moving the bits would get wrong, by their low five bits: those that are
  // subnormal, and NaN.
  static constexpr std::array kMagnitudes = [] {
    std::array<uint16_t, 32> magnitudes{};
    for (size_t bits = 0; bits < 16; ++bits) {
      magnitudes[bits] = std::bit_cast<uint32_t>(WidenFp8(bits) / kFp8Unit) >> 16;
    }
    magnitudes[kFp8NaN % 32] = 0x7FC0;
    return magnitudes;
  }();
  const hn::RebindToSigned<Bf16s> words;
  const auto bits = hn::PromoteTo(words, hn::LoadU(hn::Rebind<Fp8Bits, Bf16s>(), from));
  const auto moved =
      hn::OrAnd(hn::Set(words, 0x3800), hn::ShiftLeft<4>(bits), hn::Set(words, 0x7F0));
  // Adding 1 takes NaN's magnitude to 0, so one test finds it and all the small ones.
  const __mmask32 in_table =
      _mm512_testn_epi16_mask(hn::Add(bits, hn::Set(words, 1)).raw, hn::Set(words, 0x70).raw);
  const decltype(bits) magnitudes{_mm512_mask_permutexvar_epi16(
      moved.raw, in_table, bits.raw, _mm512_loadu_si512(kMagnitudes.data()))};
  return hn::BitCast(kBf16s, hn::OrAnd(magnitudes, bits, hn::SignBit(words)));
}

// Works like the WidenStored above, with LoadBf16s.
HWY_INLINE hwy::bfloat16_t* WidenStored(const Fp8Bits* from, const Fp8Bits* next, size_t count,
                                        hwy::bfloat16_t* to) {
  for (size_t i = 0; i < count; i += 2 * kLanes) {
    PrefetchToL2(next + i);
    hn::StoreU(LoadBf16s(from + i), kBf16s, to + i);
  }
  return to;
}

#endif

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
