// Element types of weights and KV, and scalar conversions between them.
#ifndef SHARDWELL_BASE_DTYPE_H_
#define SHARDWELL_BASE_DTYPE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace shardwell {

enum class DType : uint8_t { kF32, kF16, kBF16 };

// KV that is kept as float16 saturates here, so that it stays finite.
inline constexpr float kLargestF16 = 65504;

constexpr size_t SizeOf(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

// "float32", "float16" or "bfloat16", as in config.json and on the command line.
std::string_view DTypeName(DType dtype);
std::optional<DType> ParseDType(std::string_view name);

// "F32", "F16" or "BF16", as in a safetensors header.
std::string_view SafetensorsName(DType dtype);
std::optional<DType> ParseSafetensorsDType(std::string_view name);

// Converts `count` elements, rounding to nearest even. Neither side need be aligned.
void Convert(const void* from, DType from_type, void* to, DType to_type, size_t count);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_DTYPE_H_
