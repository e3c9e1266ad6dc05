// Implements the syntax of sizes and durations in flags.
#include "base/units.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace shardwell {

std::optional<uint64_t> ParseBytes(std::string_view text) {
  const size_t unit_at = std::min(text.find_first_not_of("0123456789. "), text.size());
  const std::string unit = absl::AsciiStrToLower(text.substr(unit_at));
  double number = 0;
  if (!absl::SimpleAtod(text.substr(0, unit_at), &number)) return std::nullopt;
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string rest = unit.substr(1);
    if (power == std::string_view::npos || (!rest.empty() && rest != "b" && rest != "ib")) {
      return std::nullopt;
    }
    const bool binary = rest == "ib" || (rest.empty() && absl::ascii_isupper(text[unit_at]));
    number *= std::pow(binary ? 1024 : 1000, power + 1);
  }
  // The limit of 1 EiB keeps the conversion to an integer from overflowing.
  return number < 0x1p60 ? std::optional(static_cast<uint64_t>(number)) : std::nullopt;
}

std::string FormatBytes(uint64_t bytes) {
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto number = static_cast<double>(bytes);
  size_t unit = 0;
  for (; number >= 1024; ++unit) number /= 1024;
  return absl::StrFormat("%.4g %s", number, kUnits[unit]);
}

std::optional<absl::Duration> ParseDuration(std::string_view text) {
  absl::Duration age;
  if (double days = 0; absl::ConsumeSuffix(&text, "d")) {
    if (!absl::SimpleAtod(text, &days) || !std::isfinite(days)) return std::nullopt;
    age = absl::Hours(24) * days;
  } else if (!absl::ParseDuration(text, &age)) {
    return std::nullopt;
  }
  const bool in_range = age >= absl::Seconds(1) && age <= absl::Hours(100 * 365 * 24);
  return in_range || age == absl::ZeroDuration() ? std::optional(age) : std::nullopt;
}

}  // namespace shardwell
