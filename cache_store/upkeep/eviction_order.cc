// Rebuilds the tree of blocks from the shards' paths, so that a prefix counts as used whenever a
// block that follows it is used.
#include "cache_store/upkeep/eviction_order.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "absl/container/node_hash_map.h"
#include "cache_store/format/shard_path.h"

namespace shardwell {
namespace {

// A node in the tree of blocks.
struct Block {
  Block* parent = nullptr;
  int pending_children = 0;  // The children that PropagateToAncestors has yet to visit.
  int height = 0;
  absl::Time last_use = absl::InfinitePast();  // The last use of any of the block's own shards.
  absl::Time last_descendant_use = absl::InfinitePast();
  // The block's shards, by cache class and numerics id.
  std::map<std::pair<ShardClass, std::string>, ShardSet> sets;
};

// Maps a namespace followed by a key stem to its block. It includes the blocks that have no shards
// and are only named as parents.
using Tree = absl::node_hash_map<std::string, Block>;

// Computes each block's `height` and `last_descendant_use`, from the leaves up. Forged paths could
// form a cycle, but its blocks never become ready, so the loop ends.
void PropagateToAncestors(Tree& tree) {
  std::vector<Block*> ready;
  for (auto& [name, block] : tree) {
    if (block.pending_children == 0) ready.push_back(&block);
  }
  while (!ready.empty()) {
    const Block& block = *ready.back();
    ready.pop_back();
    if (block.parent == nullptr) continue;
    Block& parent = *block.parent;
    parent.last_descendant_use =
        std::max({parent.last_descendant_use, block.last_use, block.last_descendant_use});
    parent.height = std::max(parent.height, block.height + 1);
    if (--parent.pending_children == 0) ready.push_back(&parent);
  }
}

}  // namespace

std::vector<ShardSet> EvictionOrder(std::span<const ObjectInfo> shards) {
  Tree tree;
  for (const ObjectInfo& shard : shards) {
    const ShardAddress address = ShardAddress::Parse(shard.path).value();
    Block& block = tree[address.namespace_id + KeyStem(address.key)];
    if (block.parent == nullptr) {
      block.parent = &tree[address.namespace_id + address.parent_stem];
      ++block.parent->pending_children;
    }
    ShardSet& set = block.sets[{address.shard_class, address.numerics_id}];
    set.shards.push_back(&shard);
    set.used = std::max(set.used, shard.modified);
    block.last_use = std::max(block.last_use, shard.modified);
  }
  PropagateToAncestors(tree);

  std::vector<ShardSet> order;
  for (auto& [name, block] : tree) {
    for (auto& [kind, set] : block.sets) {
      if (RetentionOf(std::get<ShardClass>(kind)) == Retention::kWholePrefix) {
        set.used = std::max(set.used, block.last_descendant_use);
      }
      set.height = block.height;
      order.push_back(std::move(set));
    }
  }
  // The path breaks ties, so that concurrent collections choose the same shards.
  std::ranges::sort(order, {}, [](const ShardSet& set) {
    return std::tie(set.used, set.height, set.shards[0]->path);
  });
  return order;
}

}  // namespace shardwell
