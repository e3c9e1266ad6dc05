// How a weight matrix is stored in memory. A reader of a checkpoint's format turns its tensors into
// the planes that an Encoding describes, and a backend packs those planes for its kernels. So
// formats and kernels need not know of each other.
#ifndef SHARDWELL_MODEL_ENCODING_H_
#define SHARDWELL_MODEL_ENCODING_H_

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace shardwell {

struct Encoding {
  enum class Values : uint8_t {
    kFloat,  // Each value is a `float_dtype`.
    kInt8,   // Each value is an integer from -127 to 127.
  };
  // The weights that share a scale. A weight is its value times its scale.
  enum class ScaleBlock : uint8_t { kNone, kRow };

  static constexpr Encoding Float(DType dtype) { return {.float_dtype = dtype}; }
  static constexpr Encoding Int8() {
    return {.values = Values::kInt8, .scale_block = ScaleBlock::kRow};
  }

  constexpr size_t value_bytes() const {
    switch (values) {
      case Values::kFloat:
        return SizeOf(float_dtype);
      case Values::kInt8:
        return 1;
    }
    __builtin_unreachable();
  }
  constexpr size_t scales_per_row() const { return scale_block == ScaleBlock::kRow ? 1 : 0; }
  // The bytes that one row of `inputs` weights takes in all planes together.
  constexpr size_t RowBytes(int inputs) const {
    return inputs * value_bytes() + scales_per_row() * sizeof(float);
  }

  friend bool operator==(const Encoding&, const Encoding&) = default;

  Values values = Values::kFloat;
  DType float_dtype = DType::kF32;
  ScaleBlock scale_block = ScaleBlock::kNone;
};

// Host memory for some consecutive rows of a matrix. In each plane the rows follow each other with
// no padding.
struct WeightPlanes {
  void* values = nullptr;
  float* scales = nullptr;  // An encoding without scales leaves this plane alone.

  // Returns the planes that start `rows` rows later, in a matrix with `inputs` columns.
  WeightPlanes Skip(size_t rows, int inputs, const Encoding& encoding) const {
    return {static_cast<std::byte*>(values) + rows * inputs * encoding.value_bytes(),
            scales + rows * encoding.scales_per_row()};
  }
};

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_ENCODING_H_
