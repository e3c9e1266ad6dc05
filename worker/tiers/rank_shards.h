// One rank's view of the shard store.
#ifndef SHARDWELL_WORKER_TIERS_RANK_SHARDS_H_
#define SHARDWELL_WORKER_TIERS_RANK_SHARDS_H_

#include <memory>
#include <span>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "cache_store/shard_store.h"
#include "proto/step.pb.h"
#include "worker/tiers/host_tier.h"
#include "worker/tiers/shard_kinds.h"
#include "worker/tiers/store_counters.h"

namespace shardwell {

// Reads and writes the shards that hold this rank's KV heads. The methods take the indexes of the
// cache classes of a block's pool. Every read and write fails until the kinds are open.
// Thread-safe.
class RankShards {
 public:
  // The kinds and the counters must outlive this.
  RankShards(int rank, const ShardKinds& kinds, std::unique_ptr<ObjectStore> objects,
             const ShardStore::Options& limits, StoreCounters& counters);
  ~RankShards() { closed_.Notify(); }

  // Returns whether this rank writes the class's shard of `block`. Of the ranks that hold the same
  // KV heads, only one does.
  bool Writes(int cache_class, const rank::Block& block) const {
    return kinds_.classes()[cache_class].kind.ForBlock(block.start()).writer.tp_rank == rank_;
  }

  // Returns whether it does for any block.
  bool EverWrites(int cache_class) const {
    const ShardKind& kind = kinds_.classes()[cache_class].kind;
    return kind.turns() > 1 || kind.writer.tp_rank == rank_;
  }

  // Reads and verifies a block, as ShardKinds::ReadBlock does.
  absl::StatusOr<ShardStore::Loaded> Read(std::span<const int> classes, const rank::Block& block,
                                          HostBlock& out);
  // Writes this rank's shards of a block. Returns false if the store did not take one.
  bool Write(std::span<const int> classes, const rank::Block& block, const HostBlock& bytes);
  // Marks a block's shards as used, so that they are collected later. Returns false if the store is
  // known to lack any of this rank's KV heads that a hit needs.
  bool Refresh(std::span<const int> classes, const rank::Block& block);
  absl::Duration refresh_period() const { return store_.refresh_period(); }

 private:
  // Collects the store from time to time, until this object closes.
  void CollectPeriodically(absl::Duration max_age);
  absl::Status WriteShard(int cache_class, const rank::Block& block, const HostBlock& bytes,
                          std::span<const std::byte> payload);

  const int rank_;
  const ShardKinds& kinds_;
  StoreCounters& counters_;
  ShardStore store_;
  absl::Notification closed_;
  std::jthread collector_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_RANK_SHARDS_H_
