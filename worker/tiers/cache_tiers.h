#ifndef SHARDWELL_WORKER_TIERS_CACHE_TIERS_H_
#define SHARDWELL_WORKER_TIERS_CACHE_TIERS_H_

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "base/task_queue.h"
#include "kernels/backend.h"
#include "proto/rank.pb.h"
#include "worker/tiers/block_restorer.h"
#include "worker/tiers/block_saver.h"
#include "worker/tiers/host_tier.h"
#include "worker/tiers/rank_shards.h"
#include "worker/tiers/store_counters.h"

namespace shardwell {

// Moves one rank's blocks between its pools, its host tier and the store. Trouble in the store is
// counted and logged, and is never an error.
class CacheTiers {
 public:
  struct Options {
    rank::Cache settings;  // With nothing left to choose.
    RankShards::Options shards;
    int window = 0;                                 // Of LayerClass::kWindow.
    std::function<void(rank::WorkerMessage)> send;  // Must not block.
    // These must outlive the tiers. `head` is as for RankShards.
    const WeightSource* weights = nullptr;
    const WeightSource* head = nullptr;
  };

  // Fails only if there is no memory, or a setting is wrong.
  static absl::StatusOr<std::unique_ptr<CacheTiers>> Create(Options options, Backend& backend,
                                                            const KvPools& pools);

  // Copies the plan's saves out of the pools in the background, and then sends Exported. Their
  // pages must stay as they are until then. Writing comes afterwards, so a slow store pins no page.
  void Save(const rank::StepPlan& plan);
  void AwaitExports() { exporter_.Drain(); }
  BlockRestorer& restorer() { return *restorer_; }
  // Returns false if saves are left at `deadline`.
  bool Flush(absl::Time deadline);

 private:
  // The classes that share page numbers, and so move together. Window blocks may be tens of times
  // the size of the others, so each lane has memory of its own.
  struct Lane {
    std::vector<LayerClass> classes;
    Buffer memory;
    std::unique_ptr<HostTier> host;
    bool keeps = false;
    std::unique_ptr<BlockSaver> saver;  // Null unless this rank writes them to a store.
  };

  CacheTiers(Options options, const KvPools& pools);

  absl::Status OpenLane(Lane& lane, int parallelism, Backend& backend);
  Lane& LaneOf(const rank::Block& block) { return lanes_[block.window() ? 1 : 0]; }
  void Export(const rank::Block& block);
  absl::Status Import(const rank::Block& block, const HostBlock& bytes);
  absl::StatusOr<HostBlockPtr> Read(const rank::Block& block, bool prefetch);
  absl::Status Prefetch(const rank::Block& block);
  void Answer(const BlockRestorer::Answer& answer);

  const Options options_;
  const KvPools& pools_;
  StoreCounters counters_;
  std::optional<RankShards> shards_;
  std::array<Lane, 2> lanes_;
  std::unique_ptr<BlockRestorer> restorer_;
  TaskQueue exporter_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_CACHE_TIERS_H_
