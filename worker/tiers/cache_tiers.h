// The tiers of a rank's cache below its pools: the host tier, those of other ranks, and the store.
#ifndef SHARDWELL_WORKER_TIERS_CACHE_TIERS_H_
#define SHARDWELL_WORKER_TIERS_CACHE_TIERS_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/task_queue.h"
#include "kernels/backend.h"
#include "proto/rank.pb.h"
#include "worker/model/kv_cache.h"
#include "worker/tiers/block_network.h"
#include "worker/tiers/block_restorer.h"
#include "worker/tiers/block_saver.h"
#include "worker/tiers/host_blocks.h"
#include "worker/tiers/host_tier.h"
#include "worker/tiers/peer_shards.h"
#include "worker/tiers/rank_shards.h"
#include "worker/tiers/store_counters.h"

namespace shardwell {

// Moves one rank's blocks between its pools, its host tier, other ranks and the store. Trouble with
// the last two is counted and logged, and is never an error.
class CacheTiers {
 public:
  struct Options {
    rank::Cache settings;  // Its optional fields have all been filled in.
    int rank = 0;
    ShardKinds::Options kinds;
    std::function<void(rank::WorkerMessage)> send;  // It must not block.
    // These must outlive the tiers. The weights are as in ShardKinds::Open.
    BlockNetwork* network = nullptr;
    const WeightSource* weights = nullptr;
    const WeightSource* mtp_weights = nullptr;
  };

  // Fails only if there is no memory, or a setting is wrong. `cache` must outlive the tiers.
  static absl::StatusOr<std::unique_ptr<CacheTiers>> Create(Options options, Backend& backend,
                                                            KvCache& cache);

  // Leaves the host tier to the network, if ranks share their blocks.
  ~CacheTiers();

  // Copies the plan's saves out of the pools in the background, and then sends Exported. Their
  // pages must stay as they are until then. Writing comes afterwards, so a slow store pins no page.
  void Save(const rank::StepPlan& plan);
  // Waits until no page is being copied out.
  void AwaitExports() { exporter_->Drain(); }
  BlockRestorer& restorer() { return *restorer_; }
  // Writes the queued saves at full speed. Returns false if some are left at `deadline`.
  bool Flush(absl::Time deadline);

 private:
  // The tiers of one pool. One pool's blocks may be tens of times the size of another's, so each
  // has host memory of its own.
  struct PoolTiers {
    std::vector<int> classes;  // The indexes of the pool's cache classes.
    Retention retention = Retention::kWholePrefix;
    HostTier* host = nullptr;   // It belongs to host_blocks_.
    bool keeps_blocks = false;  // Whether `host` is a cache, or only a buffer for transfers.
    // Null unless this rank writes the pool's blocks to a store.
    std::unique_ptr<BlockSaver> saver;
  };

  CacheTiers(Options options, KvCache& cache);

  // Creates the pool's host tier and saver. `parallelism` is the number of blocks that may be read
  // from the store at once.
  absl::Status OpenPool(int pool, int parallelism, Backend& backend);
  PoolTiers& TiersOf(const rank::Block& block) { return pools_[block.pool()]; }
  // Returns the bytes of this rank's share of one block in that cache class.
  size_t PayloadBytes(int cache_class) const;
  // Returns the key of the block that a hit on this block also needs, or an empty string.
  std::string RequiredParent(const rank::Block& block);

  // Copies a block out of the pools, and gives it to the host tier and the saver if they want it.
  void Export(const rank::Block& block);
  absl::Status CopyFromPages(const rank::Block& block, HostBlock& out);

  absl::Status ReadFromStore(const rank::Block& block, const std::shared_ptr<HostBlock>& bytes);

  // The rest are the callbacks of BlockRestorer::Options.
  absl::Status CopyToPages(const rank::Block& block, const HostBlock& bytes);
  absl::StatusOr<HostBlockPtr> Read(bool prefetch, const rank::Restore& restore,
                                    const rank::Block& block);
  absl::Status Prefetch(const rank::Restore& restore, const rank::Block& block);
  void Answer(const BlockRestorer::Answer& answer);

  const Options options_;
  KvCache& cache_;
  StoreCounters counters_;
  const std::shared_ptr<HostBlocks> host_blocks_;
  PeerShards peers_;
  std::optional<RankShards> shards_;  // There are none without a store.
  std::vector<PoolTiers> pools_;
  std::unique_ptr<BlockRestorer> restorer_;
  std::unique_ptr<TaskQueue> exporter_ = std::make_unique<TaskQueue>();
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_CACHE_TIERS_H_
