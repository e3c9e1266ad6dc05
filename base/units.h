// Parses and formats sizes and durations in the forms that people write.
#ifndef SHARDWELL_BASE_UNITS_H_
#define SHARDWELL_BASE_UNITS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace shardwell {

// Parses a size such as 4096, 10MB or 1.5GiB. As in vLLM, the one-letter units k, m and g are
// decimal, and K, M and G are binary.
std::optional<uint64_t> ParseBytes(std::string_view text);

// Formats a size in binary units, such as "1.5 GiB".
std::string FormatBytes(uint64_t bytes);

// Parses a duration such as 90s, 45m, 1h30m or 7d. It must be 0, or from a second to 100 years.
std::optional<absl::Duration> ParseDuration(std::string_view text);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_UNITS_H_
