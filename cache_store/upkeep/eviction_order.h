// Decides the order in which collection deletes shards.
#ifndef SHARDWELL_CACHE_STORE_UPKEEP_EVICTION_ORDER_H_
#define SHARDWELL_CACHE_STORE_UPKEEP_EVICTION_ORDER_H_

#include <span>
#include <vector>

#include "absl/time/time.h"
#include "cache_store/objects/object_store.h"

namespace shardwell {

// The shards of one block that have the same cache class and numerics id. They are evicted
// together, because a hit may join any of them, whichever tensor-parallel sizes wrote them.
struct ShardSet {
  std::vector<const ObjectInfo*> shards;
  // The last use of these shards. For a class that keeps the whole prefix, a use of any later block
  // counts too, since a hit on that block needs this one.
  absl::Time used = absl::InfinitePast();
  int height = 0;  // The number of blocks on the longest chain that follows this block.
};

// Groups `shards` into sets, and returns the least recently used first. Among sets that were last
// used at the same time, a chain's later blocks come before its earlier ones. Every path must be a
// shard's, and the result points into `shards`.
std::vector<ShardSet> EvictionOrder(std::span<const ObjectInfo> shards);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_UPKEEP_EVICTION_ORDER_H_
