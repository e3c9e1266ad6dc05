// Sorts the files of a listing into shards, temporary files and others.
#include "cache_store/upkeep/inventory.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "cache_store/format/shard_path.h"

namespace shardwell {

absl::StatusOr<Inventory> TakeInventory(ObjectStore& store, const Progress& progress) {
  Inventory inventory;
  size_t seen = 0;
  RETURN_IF_ERROR(store.List("", [&](ObjectInfo file) {
    if (ShardAddress::Parse(file.path)) {
      inventory.shard_bytes += file.size;
      inventory.shards.push_back(std::move(file));
    } else if (IsTemporaryShard(file.path)) {
      inventory.temporaries.push_back(std::move(file));
    } else {
      ++inventory.others;
    }
    if (progress) progress("listing", ++seen, 0);
  }));
  std::ranges::sort(inventory.shards, {}, &ObjectInfo::path);
  return inventory;
}

}  // namespace shardwell
