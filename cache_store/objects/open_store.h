// Opens the right kind of ObjectStore for a location that a user gave.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_OPEN_STORE_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_OPEN_STORE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cache_store/objects/object_store.h"

namespace shardwell {

// Opens the store at `location`, which is a directory or s3://BUCKET/PREFIX. If `shared` is true, a
// directory's new files are accessible to their group as well as to their owner.
absl::StatusOr<std::unique_ptr<ObjectStore>> OpenStore(const std::string& location,
                                                       bool shared = false);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_OPEN_STORE_H_
