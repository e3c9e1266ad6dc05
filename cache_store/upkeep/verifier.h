// Checks every shard of a store, for `shardwell cache verify`.
#ifndef SHARDWELL_CACHE_STORE_UPKEEP_VERIFIER_H_
#define SHARDWELL_CACHE_STORE_UPKEEP_VERIFIER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cache_store/objects/object_store.h"
#include "cache_store/upkeep/inventory.h"

namespace shardwell {

// The outcome of a verification. Both lists of findings are sorted by path.
struct Verified {
  // A shard that failed, and the reason.
  struct Finding {
    std::string path;
    std::string reason;
    bool removed = false;
  };

  size_t good = 0;  // The number of intact shards.
  uint64_t good_bytes = 0;
  size_t newer = 0;          // The number of shards of a newer format, which cannot be checked.
  std::vector<Finding> bad;  // The shards that are damaged or have the wrong path.
  std::vector<Finding> unreadable;  // The store failed to deliver these, so they may be intact.
};

// Reads and verifies every file that has a shard's path, and deletes the bad ones if `remove` is
// true. Fails if the store cannot be listed. `progress` may be null.
absl::StatusOr<Verified> VerifyStore(ObjectStore& store, bool remove, const Progress& progress);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_UPKEEP_VERIFIER_H_
