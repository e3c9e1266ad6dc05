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

struct Verified {
  struct Finding {
    std::string path;
    std::string reason;
    bool removed = false;
  };

  size_t good = 0;
  uint64_t good_bytes = 0;
  size_t newer = 0;                 // Of a later format, and so not judged.
  std::vector<Finding> bad;         // In order of path, like the next.
  std::vector<Finding> unreadable;  // The store failed, which says nothing of the shard.
};

// Reads every file that has a shard's path. With `remove`, deletes the bad ones.
absl::StatusOr<Verified> VerifyStore(ObjectStore& store, bool remove, const Progress& progress);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_UPKEEP_VERIFIER_H_
