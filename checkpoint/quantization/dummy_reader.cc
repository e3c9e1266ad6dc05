// Makes up quantised weights, so that --load-format dummy has the speed and the size of the format
// that config.json declares.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "base/mix.h"
#include "checkpoint/quantization/blocks.h"
#include "checkpoint/quantization/formats.h"

namespace shardwell {
namespace {

using Values = Encoding::Values;

// Returns a shuffle that depends only on the number of inputs, so that fused matrices share it.
std::vector<int32_t> ShuffledInputs(int inputs) {
  std::vector<int32_t> order(inputs);
  std::iota(order.begin(), order.end(), 0);
  for (int i = 1; i < inputs; ++i) std::swap(order[i], order[Mix(inputs, i) % (i + 1)]);
  return order;
}

// Returns the standard deviation of the values that RandomByte gives.
float DeviationOf(Values values) {
  if (values == Values::kInt8) return 74;
  if (values == Values::kFp8) return 0.58F;
  return values == Values::kInt4 ? 4.2F : 2.9F;
}

// Makes random bits into values whose mean is zero.
uint8_t RandomByte(Values values, uint8_t bits) {
  // This keeps magnitudes below 2, and so avoids NaN.
  if (values == Values::kFp8) return bits & 0xBF;
  if (values != Values::kInt4) return bits;
  // The value 0 has no opposite, so the zero point takes its place.
  return bits | ((bits & 0x0F) == 0 ? 0x08 : 0) | ((bits & 0xF0) == 0 ? 0x80 : 0);
}

class DummyReader final : public MatrixReader {
 public:
  DummyReader(uint64_t key, const MatrixPart& part, const Encoding& encoding, int block_rows,
              std::vector<int32_t> input_order)
      : MatrixReader(part, encoding, std::move(input_order)), key_(key), block_rows_(block_rows) {}

 private:
  absl::Status ReadAsStored(Range rows, WeightPlanes out) const override {
    const Encoding& own = encoding();
    const Range cols = stored_cols();
    std::vector<float> scales(own.Groups(cols.size()));
    for (int row = rows.begin; row < rows.end; ++row) {
      const WeightPlanes planes = out.Skip(row - rows.begin, cols.size(), own);
      const uint64_t key = Mix(key_, row);
      auto* values = static_cast<uint8_t*>(planes.values);
      const size_t first = own.ValueBytes(cols.begin);
      uint64_t bits = Mix(key, first / 8);
      for (size_t at = first; at < own.ValueBytes(cols.end); ++at) {
        if (at % 8 == 0) bits = Mix(key, at / 8);
        *values++ = RandomByte(own.values, bits >> at % 8 * 8);
      }
      // The matrix preserves the variance of its input, as those of floats do.
      *planes.row_scales =
          1 / (DeviationOf(own.values) * std::sqrt(static_cast<float>(part().inputs)));
      for (size_t group = 0; group < scales.size(); ++group) {
        bits = Mix(~Mix(key_, row / block_rows_), cols.begin / own.group_size + group);
        scales[group] = 0.75F + static_cast<float>(bits % 32) / 64;
        if (own.has_zero_points) planes.zero_points[group] = kInt4Middle - 1 + (bits >> 8) % 3;
      }
      Convert(scales.data(), DType::kF32, planes.group_scales, own.scale_dtype, scales.size());
    }
    return absl::OkStatus();
  }

  const uint64_t key_;
  const int block_rows_;  // This many rows share their groups' scales.
};

}  // namespace

std::unique_ptr<MatrixReader> MakeDummyReader(std::string_view name,
                                              const QuantizationConfig& config,
                                              const MatrixPart& part) {
  uint64_t key = 0;
  for (const char c : name) key = Mix(key, static_cast<uint8_t>(c));
  const QuantizationScheme& scheme = config.schemes[0];
  const Encoding encoding = EncodingOf(
      scheme, scheme.values == Values::kFp8 ? DType::kF32 : DType::kBF16, !scheme.symmetric);
  const bool scattered = config.scatters_groups && encoding.group_size > 0;
  return std::make_unique<DummyReader>(
      key, part, encoding, std::max(scheme.block_rows, 1),
      scattered ? ShuffledInputs(part.inputs) : std::vector<int32_t>());
}

}  // namespace shardwell
