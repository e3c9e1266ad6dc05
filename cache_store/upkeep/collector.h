// Keeps a store within its limits. Any number may run at once, beside readers and writers: the
// worst that comes of a race is a miss.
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

// No write takes this long.
inline constexpr absl::Duration kAbandonedAfter = absl::Hours(1);

struct CollectOptions {
  uint64_t max_bytes = std::numeric_limits<uint64_t>::max();
  absl::Duration max_age = absl::InfiniteDuration();
  bool dry_run = false;
  Progress progress;
};

struct Collected {
  size_t removed_shards = 0;
  uint64_t removed_bytes = 0;  // Of those shards.
  size_t removed_temporaries = 0;
  size_t left_alone = 0;  // Due to go, but newer, or not provably shards.
  size_t remaining_shards = 0;
  uint64_t remaining_bytes = 0;
  absl::Status trouble;  // The first file that could not be read or deleted.
};

// Deletes abandoned temporary files, and shards in EvictionOrder until the rest are within both
// limits. A shard goes only if its path and its header are both this format's, or if it has such a
// path and is empty. Fails if the store cannot be listed.
absl::StatusOr<Collected> Collect(ObjectStore& store, const CollectOptions& options);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_UPKEEP_COLLECTOR_H_
