// How users name a store: a directory, or s3://BUCKET/PREFIX.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_LOCATION_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_LOCATION_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace shardwell {

struct S3Location {
  std::string bucket;
  std::string prefix;  // Empty, or ending in a slash.
};

// None for a directory.
absl::StatusOr<std::optional<S3Location>> ParseStoreLocation(std::string_view location);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_LOCATION_H_
