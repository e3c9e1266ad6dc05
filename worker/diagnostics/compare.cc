#include "worker/diagnostics/compare.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "absl/strings/str_format.h"
#include "base/mix.h"

namespace shardwell {
namespace {

// A difference below this is rounding among float16's subnormal numbers.
constexpr float kNegligible = 1e-6F;

bool FitsFloat16(float value) { return std::abs(value) < kMaxF16; }

float RootMeanSquare(std::span<const float> row) {
  float squares = 0;
  for (const float value : row) squares += FitsFloat16(value) ? value * value : 0;
  return std::sqrt(squares / static_cast<float>(row.size()));
}

absl::Status MismatchError(const HostMatrix& actual, const HostMatrix& expected, int row, int col) {
  return absl::DataLossError(absl::StrFormat("row %d of %d, column %d is %.9g, and should be %.9g",
                                             row, actual.rows, col, actual.Row(row)[col],
                                             expected.Row(row)[col]));
}

}  // namespace

HostMatrix RandomMatrix(int rows, int cols, uint64_t seed) {
  HostMatrix matrix(rows, cols);
  for (size_t i = 0; i < matrix.values.size(); ++i) {
    // Eight random bits give a multiple of 1/128.
    matrix.values[i] = static_cast<float>(Mix(seed, i) >> 56) / 128 - 1;
  }
  return matrix;
}

// Each block starts with its largest magnitude. That is 7 times a power of two, as FP8's is, so
// every scale is a power of two.
HostMatrix RandomFp8Matrix(int rows, int cols, uint64_t seed) {
  constexpr int kBlock = 128;
  HostMatrix matrix(rows, cols);
  for (int row = 0; row < rows; ++row) {
    const uint64_t row_seed = Mix(seed, row);
    for (int col = 0; col < cols; ++col) {
      const int multiple = col % kBlock == 0 ? 7 : static_cast<int>(Mix(row_seed, col) % 15) - 7;
      matrix.Row(row)[col] =
          std::ldexp(static_cast<float>(multiple), -3 - (row + col / kBlock) % 3);
    }
  }
  return matrix;
}

absl::Status RequireNear(const HostMatrix& actual, const HostMatrix& expected, float tolerance) {
  for (int row = 0; row < actual.rows; ++row) {
    const std::span<const float> wanted(expected.Row(row), expected.cols);
    const float rms = RootMeanSquare(wanted);
    for (int col = 0; col < expected.cols; ++col) {
      const float allowed = tolerance * (std::abs(wanted[col]) + rms) + kNegligible;
      const bool near = std::abs(actual.Row(row)[col] - wanted[col]) <= allowed;
      if (!near && FitsFloat16(wanted[col])) return MismatchError(actual, expected, row, col);
    }
  }
  return absl::OkStatus();
}

absl::Status RequireSameBits(const HostMatrix& actual, const HostMatrix& expected) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  const auto found = std::ranges::mismatch(actual.values, expected.values, {}, bits, bits).in1;
  if (found == actual.values.end()) return absl::OkStatus();
  const auto index = static_cast<int>(found - actual.values.begin());
  return MismatchError(actual, expected, index / actual.cols, index % actual.cols);
}

}  // namespace shardwell
