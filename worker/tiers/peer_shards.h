// One rank's view of the host tiers of other ranks.
#ifndef SHARDWELL_WORKER_TIERS_PEER_SHARDS_H_
#define SHARDWELL_WORKER_TIERS_PEER_SHARDS_H_

#include <span>

#include "absl/status/statusor.h"
#include "proto/step.pb.h"
#include "worker/tiers/block_network.h"
#include "worker/tiers/shard_kinds.h"
#include "worker/tiers/store_counters.h"

namespace shardwell {

// Joins this rank's KV heads from the shards of ranks of any size, and verifies each as if it came
// from the store. Thread-safe.
class PeerShards {
 public:
  // The arguments must outlive this.
  PeerShards(const ShardKinds& kinds, BlockNetwork& network, StoreCounters& counters)
      : kinds_(kinds), network_(network), counters_(counters) {}

  // Reads one of the blocks of `restore` from its sources, as ShardKinds::ReadBlock does.
  absl::Status Read(std::span<const int> classes, const rank::Restore& restore,
                    const rank::Block& block, HostBlock& out);

 private:
  absl::StatusOr<ShardStore::Loaded> Load(const rank::Restore& restore, const rank::Block& block,
                                          int cache_class, ShardStore::Reuse reuse,
                                          std::span<std::byte> payload);
  absl::StatusOr<bool> FetchVerified(const rank::BlockSource& source, const rank::Block& block,
                                     int cache_class, ShardKind kind, std::span<std::byte> payload);

  const ShardKinds& kinds_;
  BlockNetwork& network_;
  StoreCounters& counters_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_PEER_SHARDS_H_
