// Collection, which deletes shards to keep a store within its limits of size and age. Any number of
// collections may run at once, alongside readers and writers: a race causes at worst a cache miss.
#ifndef SHARDWELL_CACHE_STORE_UPKEEP_COLLECTOR_H_
#define SHARDWELL_CACHE_STORE_UPKEEP_COLLECTOR_H_

#include <cstddef>
#include <cstdint>
#include <limits>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cache_store/objects/object_store.h"
#include "cache_store/upkeep/inventory.h"

namespace shardwell {

// A temporary file of this age is considered abandoned, since no write takes so long.
inline constexpr absl::Duration kAbandonedAfter = absl::Hours(1);

struct CollectOptions {
  uint64_t max_bytes = std::numeric_limits<uint64_t>::max();  // The limit on all shards together.
  absl::Duration max_age = absl::InfiniteDuration();  // The limit on the time since a last use.
  bool dry_run = false;  // If this is true, files are counted but not deleted.
  Progress progress;     // This may be null.
};

// The outcome of a collection.
struct Collected {
  size_t removed_shards = 0;
  uint64_t removed_bytes = 0;  // The size of the removed shards, without temporary files.
  size_t removed_temporaries = 0;
  // The number of files that were due for deletion but were kept, because they have a newer format
  // or could not be shown to be shards.
  size_t left_alone = 0;
  size_t remaining_shards = 0;
  uint64_t remaining_bytes = 0;
  absl::Status first_error;  // The first error in reading or deleting a file.
};

// Deletes abandoned temporary files, and then shards in EvictionOrder until the rest are within
// both limits. A file is deleted as a shard only if it has a shard's path, and either has a header
// of this format or is empty. Fails if the store cannot be listed.
absl::StatusOr<Collected> Collect(ObjectStore& store, const CollectOptions& options);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_UPKEEP_COLLECTOR_H_
