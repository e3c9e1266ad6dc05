#ifndef SHARDWELL_CACHE_STORE_OBJECTS_OPEN_STORE_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_OPEN_STORE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cache_store/objects/object_store.h"

namespace shardwell {

// The store at a directory or at s3://BUCKET/PREFIX. `shared` is as in directory_store.h.
absl::StatusOr<std::unique_ptr<ObjectStore>> OpenStore(const std::string& location,
                                                       bool shared = false);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_OPEN_STORE_H_
