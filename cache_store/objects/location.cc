// Validates store locations.
#include "cache_store/objects/location.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace shardwell {

absl::StatusOr<std::optional<S3Location>> ParseStoreLocation(std::string_view location) {
  // S3's keys have up to 1,024 bytes, and a shard's path takes about 220.
  constexpr size_t kMaxBytes = 700;
  std::string_view rest = location;
  if (!absl::ConsumePrefix(&rest, "s3://")) {
    if (!location.empty() && !absl::StrContains(location, "://")) return std::nullopt;
    return Invalid(location, " is not supported; give a directory, or s3://BUCKET/PREFIX");
  }
  if (rest.size() > kMaxBytes) return Invalid("an s3:// location may have ", kMaxBytes, " bytes");
  // These characters need no escaping, so every S3 server signs and lists them in the same way.
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  S3Location s3;
  for (const std::string_view part : absl::StrSplit(absl::StripSuffix(rest, "/"), '/')) {
    if (part.empty() || part == "." || part == ".." || !std::ranges::all_of(part, is_plain)) {
      return Invalid(location, " must be s3://BUCKET/PREFIX, in letters, digits and - _ . /");
    }
    if (s3.bucket.empty()) {
      s3.bucket = part;
    } else {
      absl::StrAppend(&s3.prefix, part, "/");
    }
  }
  return s3;
}

}  // namespace shardwell
