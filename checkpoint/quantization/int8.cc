#include "checkpoint/quantization/int8.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace shardwell {

// Both loops are written so that the compiler can use vectors.
float QuantizeRow(std::span<const float> row, Range cols, int8_t* values) {
  // Magnitudes are ordered like their bits, with NaN above all.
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
  // A sum of this size has no fraction, so its low bits are the nearest integer, ties to even.
  constexpr float kRounder = 0x1.8p23F;
  for (const float weight : row.subspan(cols.begin, cols.size())) {
    *values++ = static_cast<int8_t>(std::bit_cast<int32_t>(weight / scale + kRounder));
  }
  return scale;
}

}  // namespace shardwell
