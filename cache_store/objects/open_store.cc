// Chooses between the directory store and the S3 store.
#include "cache_store/objects/open_store.h"

#include "base/status.h"
#include "cache_store/objects/directory_store.h"
#include "cache_store/objects/s3_store.h"

namespace shardwell {

absl::StatusOr<std::unique_ptr<ObjectStore>> OpenStore(const std::string& location, bool shared) {
  ASSIGN_OR_RETURN(const std::optional<S3Location> s3, ParseStoreLocation(location));
  if (s3) return OpenS3Store(*s3);
  return OpenDirectoryStore(location, shared);
}

}  // namespace shardwell
