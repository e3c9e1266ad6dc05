// Both loops here are written so that the compiler can vectorise them.
#include "checkpoint/quantization/int8.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace shardwell {

float QuantizeRow(std::span<const float> row, Range cols, int8_t* values) {
  // Without the sign bit, floats are ordered like their bit patterns, and NaN is above all others.
  int32_t largest = 0;
  for (const float weight : row) {
    largest = std::max(largest, std::bit_cast<int32_t>(weight) & 0x7FFFFFFF);
  }
  const float scale = std::bit_cast<float>(largest) / 127;
  // A subnormal scale has too few digits to keep the values in range.
  if (!std::isnormal(scale)) {
    std::fill_n(values, cols.size(), 0);
    return std::isfinite(scale) ? 0 : std::numeric_limits<float>::quiet_NaN();
  }
  // Adding 1.5 * 2^23 leaves no bits for a fraction, so the low bits of the sum are the nearest
  // integer, with ties going to even.
  constexpr float kRounder = 0x1.8p23F;
  for (const float weight : row.subspan(cols.begin, cols.size())) {
    *values++ = static_cast<int8_t>(std::bit_cast<int32_t>(weight / scale + kRounder));
  }
  return scale;
}

}  // namespace shardwell
