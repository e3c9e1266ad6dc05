#ifndef SHARDWELL_CACHE_STORE_OBJECTS_S3_STORE_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_S3_STORE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "cache_store/objects/location.h"
#include "cache_store/objects/object_store.h"

namespace shardwell {

// A bucket of S3, or of anything that speaks its protocol, by the settings of aws_settings.h. It
// makes no request until it is used. Throttling and faults of the server or network are retried.
absl::StatusOr<std::unique_ptr<ObjectStore>> OpenS3Store(S3Location location);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_S3_STORE_H_
