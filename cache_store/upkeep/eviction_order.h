#ifndef SHARDWELL_CACHE_STORE_UPKEEP_EVICTION_ORDER_H_
#define SHARDWELL_CACHE_STORE_UPKEEP_EVICTION_ORDER_H_

#include <span>
#include <vector>

#include "absl/time/time.h"
#include "cache_store/objects/object_store.h"

namespace shardwell {

// The shards that one group wrote for one class of one block. They are of no use apart.
struct ShardSet {
  std::vector<const ObjectInfo*> shards;
  // Its own last use, or that of any block after it, since those need it. They do not need a
  // window block.
  absl::Time used = absl::InfinitePast();
  int height = 0;  // The blocks after it, on the longest chain.
};

// Least recently used first, and so a chain's tail before its head. The paths are shards'.
std::vector<ShardSet> EvictionOrder(std::span<const ObjectInfo> shards);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_UPKEEP_EVICTION_ORDER_H_
