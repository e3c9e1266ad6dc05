#ifndef SHARDWELL_CACHE_STORE_UPKEEP_INVENTORY_H_
#define SHARDWELL_CACHE_STORE_UPKEEP_INVENTORY_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cache_store/objects/object_store.h"

namespace shardwell {

// Told how far a long job is. `total` is 0 while it is unknown. Calls do not overlap.
using Progress = std::function<void(std::string_view stage, size_t done, size_t total)>;

// What a store holds, going by the paths alone.
struct Inventory {
  std::vector<ObjectInfo> shards;  // In order of path.
  uint64_t shard_bytes = 0;
  std::vector<ObjectInfo> temporaries;
  size_t others = 0;
};

absl::StatusOr<Inventory> TakeInventory(ObjectStore& store, const Progress& progress = nullptr);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_UPKEEP_INVENTORY_H_
