// Lists a store and classifies its files, as the first step of collection and verification.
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

// Receives the progress of a long job. `total` is 0 while it is unknown. Calls do not overlap.
using Progress = std::function<void(std::string_view stage, size_t done, size_t total)>;

// The files of a store, classified by their paths alone.
struct Inventory {
  std::vector<ObjectInfo> shards;  // These are sorted by path.
  uint64_t shard_bytes = 0;
  std::vector<ObjectInfo> temporaries;  // Shards whose writes are unfinished or abandoned.
  size_t others = 0;                    // The number of listed files that are neither.
};

// Lists the whole store, without reading any file. `progress` may be null.
absl::StatusOr<Inventory> TakeInventory(ObjectStore& store, const Progress& progress = nullptr);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_UPKEEP_INVENTORY_H_
