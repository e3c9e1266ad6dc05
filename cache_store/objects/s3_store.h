// The ObjectStore that keeps its files in a bucket of S3, or of a compatible server.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_S3_STORE_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_S3_STORE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "cache_store/objects/location.h"
#include "cache_store/objects/object_store.h"

namespace shardwell {

// Returns a store at `location`, configured by AWS's environment variables and profile. It makes no
// request until it is used, except for an EC2 instance's role if there are no other credentials.
// It retries after throttling, server errors and network errors, and follows the bucket's region.
absl::StatusOr<std::unique_ptr<ObjectStore>> OpenS3Store(S3Location location);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_S3_STORE_H_
