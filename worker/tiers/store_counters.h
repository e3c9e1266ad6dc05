// The counters behind the metrics of a rank's host tier and store.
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

// Counts what a rank's tiers do, and sends the totals to the coordinator as they change. It also
// logs warnings of trouble, at a bounded rate. Thread-safe.
class StoreCounters {
 public:
  // `send` must not block. `host_bytes` is the size of the host tier, which is reported with the
  // totals.
  StoreCounters(std::function<void(rank::WorkerMessage)> send, size_t host_bytes);

  void OnTraffic(const ShardStore::Traffic& traffic);
  // Counts one shard that was written to the store.
  void OnSaved(absl::Duration elapsed);
  // Counts shards that were meant for the store, and were not written.
  void OnDropped(int shards);
  // Counts one shard that another rank was asked for, and that took `bytes` if it came.
  void OnFetched(const absl::Status& outcome, size_t bytes);
  // Counts one block that was prefetched into the host tier.
  void OnPrefetched();
  void OnRestored(const BlockRestorer::Answer& answer);

 private:
  void Send() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::function<void(rank::WorkerMessage)> send_;
  absl::Mutex mutex_;
  v1::StoreStatus status_ ABSL_GUARDED_BY(mutex_);
};

// The least time between two warnings of one kind about the store.
inline constexpr int kWarnEverySeconds = 60;

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_STORE_COUNTERS_H_
