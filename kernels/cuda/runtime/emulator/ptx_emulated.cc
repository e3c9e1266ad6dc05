// The emulated matrix instructions and conversions. The layouts are those of the PTX manual's
// "Matrix Fragments for mma.m16n8k16" and "ldmatrix".
#include "kernels/cuda/runtime/emulator/ptx_emulated.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numbers>
#include <type_traits>

#include "hwy/base.h"

namespace shardwell::cuda {
namespace {

// Converts the low 16 of `bits`, a T, to float. It is written out because the compiler's own
// conversion of a float16 is a slow library call.
template <typename T>
float HalfToFloat(uint32_t bits) {
  if constexpr (std::is_same_v<T, Bf16>) return FloatOf(bits << 16);
  const uint32_t sign = (bits & 0x8000) << 16;
  const uint32_t magnitude = (bits & 0x7FFF) << 13;
  // Multiplying moves the exponent's bias from 15 to 127, for subnormal numbers too.
  const uint32_t not_finite = (bits & F16::kExponent) == F16::kExponent ? 0x7F800000 : 0;
  return FloatOf(sign | not_finite | BitsOf(FloatOf(magnitude) * 0x1p112F));
}

// Returns the bits of the T that is nearest to `value`. Every NaN becomes 0x7FFF, as on a GPU.
template <typename T>
uint32_t FloatToHalf(float value) {
  if (std::isnan(value)) return 0x7FFF;
  if constexpr (std::is_same_v<T, Bf16>)
    return hwy::BitCastScalar<uint16_t>(hwy::BF16FromF32(value));
  const uint32_t sign = BitsOf(value) >> 16 & 0x8000;
  const float magnitude = std::abs(value);
  // 65520 is halfway from the largest float16 to the next power of two, so from there on a value
  // rounds to infinity.
  if (magnitude >= 65520) return sign | 0x7C00;
  // The last bit of `shift` is worth that of the float16, so adding it rounds. Multiplying then
  // reverses HalfToFloat's.
  const float shift = std::max(FloatOf(BitsOf(magnitude) & 0x7F800000), 0x1p-14F) * 0x1p13F;
  return sign | BitsOf(((magnitude + shift) - shift) * 0x1p-112F) >> 13;
}

struct LoadOperands {
  uint32_t* out;
  uint32_t row;
};

// Executes ldmatrix.x4 for a whole warp. `lanes` has each lane's LoadOperands. Here and below, g
// and c are the row and column of a lane's first pair of values, as in ptx_native.h.
template <bool kTransposed>
void LoadInWarp(void* const* lanes) {
  uint16_t matrices[4][8][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t row = static_cast<LoadOperands*>(lanes[lane])->row;
    std::memcpy(matrices[lane / 8][lane % 8], simt::SharedChunkAt(row), sizeof(Chunk));
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const int g = lane / 4;
    const int c = lane % 4 * 2;
    for (int i = 0; i < 4; ++i) {
      const auto& m = matrices[i];
      static_cast<LoadOperands*>(lanes[lane])->out[i] = kTransposed
                                                            ? m[c][g] | uint32_t{m[c + 1][g]} << 16
                                                            : m[g][c] | uint32_t{m[g][c + 1]} << 16;
    }
  }
}

struct MmaOperands {
  float* d;
  const uint32_t* a;
  uint32_t b[2];
};

// Executes mma.m16n8k16 for a whole warp: it collects the matrices from the lanes' MmaOperands,
// multiplies them, and hands each lane its part of the result.
template <typename T>
void MultiplyInWarp(void* const* lanes) {
  uint16_t a_bits[16][16];
  uint16_t b_bits[16][8];
  float d[16][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& operands = *static_cast<MmaOperands*>(lanes[lane]);
    const int g = lane / 4;
    for (int half = 0; half < 2; ++half) {
      const int c = lane % 4 * 2 + half;
      for (int i = 0; i < 4; ++i)
        a_bits[g + i % 2 * 8][c + i / 2 * 8] = operands.a[i] >> (16 * half);
      for (int i = 0; i < 2; ++i) {
        b_bits[c + i * 8][g] = operands.b[i] >> (16 * half);
        d[g + i * 8][c] = operands.d[2 * i + half];
      }
    }
  }
  // Converting whole rows lets the compiler vectorise it.
  float a[16][16];
  float b[16][8];
  for (int row = 0; row < 16; ++row) {
    std::ranges::transform(a_bits[row], a[row], [](uint16_t bits) { return HalfToFloat<T>(bits); });
    std::ranges::transform(b_bits[row], b[row], [](uint16_t bits) { return HalfToFloat<T>(bits); });
  }
  for (int m = 0; m < 16; ++m) {
    for (int k = 0; k < 16; ++k) {
// Unrolled, this loop would not be vectorised.
#pragma GCC unroll 1
      for (int n = 0; n < 8; ++n) d[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    float* out = static_cast<MmaOperands*>(lanes[lane])->d;
    for (int i = 0; i < 4; ++i) out[i] = d[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

}  // namespace

void LoadMatrices(uint32_t (&r)[4], uint32_t row) {
  LoadOperands operands{r, row};
  simt::MeetWarp(LoadInWarp<false>, &operands);
}

void LoadMatricesTransposed(uint32_t (&r)[4], uint32_t row) {
  LoadOperands operands{r, row};
  simt::MeetWarp(LoadInWarp<true>, &operands);
}

template <typename T>
void Mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  MmaOperands operands{d, a, {b0, b1}};
  simt::MeetWarp(MultiplyInWarp<T>, &operands);
}

template <typename T>
uint32_t Pack(float low, float high) {
  return FloatToHalf<T>(low) | FloatToHalf<T>(high) << 16;
}

template <typename T>
Pair Unpack(uint32_t word) {
  return {HalfToFloat<T>(word), HalfToFloat<T>(word >> 16)};
}

template <typename T>
uint32_t FmaPairs(uint32_t a, uint32_t b, uint32_t c) {
  const Pair x = Unpack<T>(a);
  const Pair y = Unpack<T>(b);
  const Pair z = Unpack<T>(c);
  return Pack<T>(x.low * y.low + z.low, x.high * y.high + z.high);
}

template void Mma<Bf16>(float (&)[4], const uint32_t (&)[4], uint32_t, uint32_t);
template void Mma<F16>(float (&)[4], const uint32_t (&)[4], uint32_t, uint32_t);
template uint32_t Pack<Bf16>(float, float);
template uint32_t Pack<F16>(float, float);
template Pair Unpack<Bf16>(uint32_t);
template Pair Unpack<F16>(uint32_t);
template uint32_t FmaPairs<Bf16>(uint32_t, uint32_t, uint32_t);
template uint32_t FmaPairs<F16>(uint32_t, uint32_t, uint32_t);

// A subnormal result is flushed to zero, as by ex2.approx.ftz.
float Exp2(float x) {
  const float power = std::exp2(x);
  return power < FLT_MIN ? 0 : power;
}

Pair CosSinPi(float x) {
  const double angle = std::numbers::pi * x;
  return {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))};
}

}  // namespace shardwell::cuda
