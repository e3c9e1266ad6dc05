#ifndef SHARDWELL_WORKER_TIERS_STORE_COUNTERS_H_
#define SHARDWELL_WORKER_TIERS_STORE_COUNTERS_H_

#include <functional>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cache_store/shard_store.h"
#include "proto/rank.pb.h"
#include "worker/tiers/block_restorer.h"

namespace shardwell {

// Counts what a rank's tiers do, warns of trouble at a bounded rate, and tells the coordinator.
// Thread-safe.
class StoreCounters {
 public:
  // `send` must not block.
  StoreCounters(std::function<void(rank::WorkerMessage)> send, size_t host_bytes);

  void OnTraffic(const ShardStore::Traffic& traffic);
  void OnSaved(absl::Duration taken);
  void OnDropped(int shards);
  void OnPrefetched();
  void OnRestored(const BlockRestorer::Answer& answer);

 private:
  void Send() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::function<void(rank::WorkerMessage)> send_;
  absl::Mutex mutex_;
  v1::StoreStatus status_ ABSL_GUARDED_BY(mutex_);
};

inline constexpr int kWarnEverySeconds = 60;

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_STORE_COUNTERS_H_
