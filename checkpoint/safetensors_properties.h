// The properties that must hold for any safetensors header. The tests check them on randomly
// mutated headers, and the fuzzer on coverage-guided ones.
#ifndef SHARDWELL_CHECKPOINT_SAFETENSORS_PROPERTIES_H_
#define SHARDWELL_CHECKPOINT_SAFETENSORS_PROPERTIES_H_

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "checkpoint/safetensors.h"

namespace shardwell {

// Returns valid headers for 12 bytes of data, from which mutations start.
inline std::span<const std::string_view> SampleHeaders() {
  static constexpr std::string_view kSamples[] = {
      R"({"__metadata__":{"k":"v"},"a":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]}})",
      R"({"a":{"dtype":"F32","shape":[],"data_offsets":[8,12]},"b":{"dtype":"I64","shape":[1],"data_offsets":[0,8]},)"
      R"("c":{"dtype":"F16","shape":[0,4294967296],"data_offsets":[12,12]}})"};
  return kSamples;
}

// Returns whether `text` is accepted as the header of 12 bytes of data. If it is, this CHECKs that
// each byte belongs to one tensor, and that the header is unchanged by writing and parsing it.
inline bool CheckHeader(std::string_view text) {
  constexpr uint64_t kBytes = 12;
  const absl::StatusOr<SafetensorsHeader> header = ParseSafetensorsHeader(text);
  if (!header.ok() || !CheckCoverage(*header, kBytes).ok()) return false;
  int owners[kBytes] = {};
  for (const auto& [name, tensor] : header->tensors) {
    CHECK(tensor.begin <= tensor.end && tensor.end <= kBytes);
    for (uint64_t i = tensor.begin; i < tensor.end; ++i) ++owners[i];
    double bytes = tensor.dtype == "F32" ? 4 : 2;
    for (const int64_t size : tensor.shape) bytes *= static_cast<double>(size);
    if (tensor.dtype == "F32" || tensor.dtype == "F16" || tensor.dtype == "BF16")
      CHECK_EQ(bytes, tensor.end - tensor.begin);
  }
  CHECK_EQ(std::ranges::count(owners, 1), kBytes);
  const auto reparsed =
      ParseSafetensorsHeader(SerializeSafetensorsHeader(*header).substr(sizeof(uint64_t)));
  CHECK(reparsed.ok() && reparsed->tensors == header->tensors &&
        reparsed->metadata == header->metadata);
  return true;
}

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_SAFETENSORS_PROPERTIES_H_
