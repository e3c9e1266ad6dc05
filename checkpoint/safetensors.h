// The safetensors container: an 8-byte length, a JSON header, then the tensors' bytes.
#ifndef SHARDWELL_CHECKPOINT_SAFETENSORS_H_
#define SHARDWELL_CHECKPOINT_SAFETENSORS_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file.h"

namespace shardwell {

struct TensorEntry {
  std::string dtype;  // As the header spells it, known to us or not.
  std::vector<int64_t> shape;
  uint64_t begin = 0;  // Byte offsets from the start of the data.
  uint64_t end = 0;

  friend bool operator==(const TensorEntry&, const TensorEntry&) = default;
};

struct SafetensorsHeader {
  std::map<std::string, TensorEntry> tensors;
  std::map<std::string, std::string> metadata;
  uint64_t data_offset = 0;  // Where the data starts in the file. Set by reading.
};

inline constexpr uint64_t kMaxSafetensorsHeaderBytes = uint64_t{100} << 20;

// Checks that each float tensor has the bytes that its shape needs.
absl::StatusOr<SafetensorsHeader> ParseSafetensorsHeader(std::string_view text);

// Whether the tensors cover the rest of the file exactly, with no gap or overlap.
absl::Status CheckCoverage(const SafetensorsHeader& header, uint64_t data_bytes);

// Does both.
absl::StatusOr<SafetensorsHeader> ReadSafetensorsHeader(const InputFile& file);

// The bytes that go before the data.
std::string SerializeSafetensorsHeader(const SafetensorsHeader& header);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_SAFETENSORS_H_
