// The host tiers of all of one rank's pools, as other ranks and the coordinator see them.
#ifndef SHARDWELL_WORKER_TIERS_HOST_BLOCKS_H_
#define SHARDWELL_WORKER_TIERS_HOST_BLOCKS_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cache_store/format/block_key.h"
#include "proto/rank.pb.h"
#include "worker/tiers/host_tier.h"
#include "worker/tiers/shard_kinds.h"

namespace shardwell {

// Owns the host tiers and their memory, serves their blocks as shards, and tells the coordinator
// which they have. It needs nothing of its rank, and so can outlive it: after a change of size, the
// new ranks fetch from the tiers of the old. Thread-safe, once all pools have been added.
class HostBlocks {
 public:
  // `send` must not block.
  HostBlocks(ShardKinds::Options kinds, int rank, std::function<void(rank::WorkerMessage)> send);

  ShardKinds& kinds() { return kinds_; }
  // Adds the tier of the next pool, which has these cache classes. `memory` is that of `options`.
  HostTier& AddPool(std::vector<int> classes, std::shared_ptr<void> memory,
                    HostTier::Options options);

  // Reports all the blocks, as those of tier `number` at `address`. Nothing is reported before
  // this.
  void Announce(const std::string& address, uint64_t number);
  // Reports the blocks that have come or gone since the last report.
  void ReportChanges();
  // Reports that the tier is gone.
  void Close();
  bool empty();

  // Returns the shard of one class of a block, or NOT_FOUND. The arguments come from another
  // process, and are checked here.
  absl::StatusOr<rank::FetchedShard> Serve(uint32_t cache_class, const rank::Block& block);

 private:
  struct Pool {
    std::vector<int> classes;
    std::shared_ptr<void> memory;
    std::unique_ptr<HostTier> tier;
  };

  void OnChange(int pool, const std::string& key, bool present);
  rank::WorkerMessage NewReport() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  ShardKinds kinds_;
  const int rank_;
  const std::function<void(rank::WorkerMessage)> send_;
  absl::Mutex mutex_;
  std::optional<uint64_t> number_ ABSL_GUARDED_BY(mutex_);  // It is set once the tier is announced.
  absl::flat_hash_set<BlockTag> present_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<BlockTag> unreported_ ABSL_GUARDED_BY(mutex_);
  std::vector<Pool> pools_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_HOST_BLOCKS_H_
