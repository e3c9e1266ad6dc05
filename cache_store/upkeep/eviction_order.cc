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

struct Block {
  Block* parent = nullptr;
  int children = 0;  // That have yet to pass their times up.
  int height = 0;
  absl::Time own = absl::InfinitePast();
  absl::Time later = absl::InfinitePast();  // The last use of any block after it.
  std::map<std::tuple<ShardClass, int, std::string>, ShardSet> sets;
};

// By namespace and stem. It has the blocks that are only named as parents too.
using Tree = absl::node_hash_map<std::string, Block>;

// From the leaves up. Forged names could form a ring, which this never enters.
void PassTimesUp(Tree& tree) {
  std::vector<Block*> ready;
  for (auto& [name, block] : tree) {
    if (block.children == 0) ready.push_back(&block);
  }
  while (!ready.empty()) {
    const Block& block = *ready.back();
    ready.pop_back();
    if (block.parent == nullptr) continue;
    Block& parent = *block.parent;
    parent.later = std::max({parent.later, block.own, block.later});
    parent.height = std::max(parent.height, block.height + 1);
    if (--parent.children == 0) ready.push_back(&parent);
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
      ++block.parent->children;
    }
    ShardSet& set = block.sets[{address.shard_class, address.writer.tp_size, address.numerics_id}];
    set.shards.push_back(&shard);
    set.used = std::max(set.used, shard.modified);
    block.own = std::max(block.own, shard.modified);
  }
  PassTimesUp(tree);

  std::vector<ShardSet> order;
  for (auto& [name, block] : tree) {
    for (auto& [kind, set] : block.sets) {
      if (RetentionOf(std::get<ShardClass>(kind)) == Retention::kWholePrefix) {
        set.used = std::max(set.used, block.later);
      }
      set.height = block.height;
      order.push_back(std::move(set));
    }
  }
  // Collectors that run at once then choose the same ones.
  std::ranges::sort(order, {}, [](const ShardSet& set) {
    return std::tie(set.used, set.height, set.shards[0]->path);
  });
  return order;
}

}  // namespace shardwell
