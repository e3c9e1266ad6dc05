#ifndef SHARDWELL_WORKER_TIERS_RANK_SHARDS_H_
#define SHARDWELL_WORKER_TIERS_RANK_SHARDS_H_

#include <atomic>
#include <memory>
#include <span>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "cache_store/shard_store.h"
#include "checkpoint/weights.h"
#include "proto/step.pb.h"
#include "worker/tiers/host_tier.h"
#include "worker/tiers/store_counters.h"

namespace shardwell {

// The shards that one rank reads and writes. A host block has the payloads of `classes`, in order.
// Thread-safe.
class RankShards {
 public:
  struct Options {
    ByClass<ShardKind> kinds;  // With no layers for a class that is absent, and no namespace,
    NamespaceInputs identity;  // which follows from this and the weights' fingerprint.
    int rank = 0;
    ShardStore::Reuse reuse = ShardStore::Reuse::kExact;
    ShardStore::Options limits;
  };

  // Fingerprints small weights at once. Large ones are hashed in the background, and until then
  // every read and write fails. `head` is null unless an MTP head has weights of its own. The last
  // three must outlive this.
  RankShards(Options options, std::unique_ptr<ObjectStore> objects, const WeightSource& weights,
             const WeightSource* head, StoreCounters& counters);
  ~RankShards();

  // Whether this is the lowest rank with its heads.
  bool Writes(LayerClass c) const { return options_.kinds[c].writer.tp_rank == options_.rank; }

  absl::Status Read(std::span<const LayerClass> classes, const rank::Block& block, HostBlock& out);
  // Returns whether the store took them.
  bool Write(std::span<const LayerClass> classes, const rank::Block& block, const HostBlock& bytes);
  // Marks them as used. Returns false if the store is known to lack one that a hit needs.
  bool Refresh(std::span<const LayerClass> classes, const rank::Block& block);
  absl::Duration refresh_period() const { return store_.refresh_period(); }

 private:
  absl::Status Open(const WeightSource& weights, const WeightSource* head);
  void KeepTidy();
  absl::Status WriteShard(LayerClass c, const rank::Block& block, bool exact,
                          std::span<const std::byte> payload);

  const Options options_;
  StoreCounters& counters_;
  ShardStore store_;
  ByClass<ShardKind> kinds_;  // Set once, before open_.
  std::atomic<bool> open_ = false;
  std::atomic<bool> closing_ = false;
  absl::Notification opened_;
  absl::Notification closed_;
  std::jthread keeper_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_RANK_SHARDS_H_
