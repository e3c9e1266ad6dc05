// Parses the location of a store as users give it: a directory, or s3://BUCKET/PREFIX.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_LOCATION_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_LOCATION_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace shardwell {

// A bucket, and the prefix that all of the store's keys in it start with.
struct S3Location {
  std::string bucket;
  std::string prefix;  // The prefix is empty or ends in a slash.
};

// Returns the bucket and prefix of an s3:// location, or nullopt if `location` is a directory.
// Fails for an empty location, another URL scheme, or a malformed s3:// location.
absl::StatusOr<std::optional<S3Location>> ParseStoreLocation(std::string_view location);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_LOCATION_H_
