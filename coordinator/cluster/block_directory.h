// Which blocks each worker has in its host tiers, as the workers have reported it.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_BLOCK_DIRECTORY_H_
#define SHARDWELL_COORDINATOR_CLUSTER_BLOCK_DIRECTORY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "cache_store/format/block_key.h"
#include "coordinator/cluster/member.h"
#include "proto/rank.pb.h"

namespace shardwell {

// The directory only says where to look. It may be out of date, and a rank verifies whatever it
// fetches, so a wrong entry costs only time. The class is not thread-safe.
//
// A `rank` in this class is a member that has loaded. `prefix` has the tag, in the prefix pool, of
// each of a sequence's whole blocks.
class BlockDirectory {
 public:
  // Further blocks of a host tier are not listed. They hold 134 million tokens.
  static constexpr size_t kMaxBlocksOfTier = size_t{1} << 20;

  // An error means that the worker does not follow the protocol.
  absl::Status Apply(WorkerId worker, const rank::HostTierChange& change);
  void Forget(WorkerId worker);

  bool empty() const { return holders_.empty(); }
  // Returns whether any of the worker's host tiers has a block.
  bool HasBlocksOf(WorkerId worker) const;
  // Returns whether the rank's own host tier has the block.
  bool Holds(const Member& rank, BlockTag tag) const;
  // Returns whether other ranks can fetch from that tier.
  bool Serves(const Member& rank) const;

  // Returns the number of the prefix's first blocks that the rank's own host tier has.
  size_t OwnBlocks(const Member& rank, std::span<const BlockTag> prefix) const;
  // Returns the number of blocks in the longest hit that the rank's group could have from all the
  // host tiers whose blocks it may use.
  size_t ReachableBlocks(const Member& rank, std::span<const BlockTag> prefix) const;

  // Tells the `ranks` of a group where else each block of `restore` is. A block gets one source for
  // each slice of it that some other tier has.
  void AddSources(std::span<const Member* const> ranks, rank::Restore& restore) const;

 private:
  struct Tier {
    rank::BlockSource source;
    absl::flat_hash_set<BlockTag> blocks;
  };

  const Tier* OwnTier(const Member& rank) const;
  std::span<const Tier* const> HoldersOf(BlockTag tag) const;
  void RemoveHolder(const Tier& tier, BlockTag tag);
  bool IsWhole(const Member& rank, BlockTag tag) const;

  // Each worker's tiers, by their numbers. The last is that of its present rank, if it has one.
  std::map<WorkerId, std::map<uint64_t, Tier>> tiers_;
  // The tiers that have each block, in the order in which they got it.
  absl::flat_hash_map<BlockTag, absl::InlinedVector<const Tier*, 2>> holders_;
};

// Returns whether `rank` would restore a block that was computed under `numerics_id`.
inline bool MayReuse(const Member& rank, std::string_view numerics_id) {
  return rank.loaded->reuses_any() || rank.loaded->numerics_id() == numerics_id;
}

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_BLOCK_DIRECTORY_H_
