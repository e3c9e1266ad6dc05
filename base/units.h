// Sizes and times as people write them.
#ifndef SHARDWELL_BASE_UNITS_H_
#define SHARDWELL_BASE_UNITS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace shardwell {

// Takes 4096, 10MB, 1.5GiB and the like. As in vLLM, k, m and g alone are decimal, and K, M and G
// binary.
std::optional<uint64_t> ParseBytes(std::string_view text);

// Like 1.5 GiB.
std::string FormatBytes(uint64_t bytes);

// Takes 0, or from a second to 100 years, as 90s, 45m, 1h30m or 7d.
std::optional<absl::Duration> ParseAge(std::string_view text);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_UNITS_H_
