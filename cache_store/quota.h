// Enforces --cache-store-size on the writes of one rank.
#ifndef SHARDWELL_CACHE_STORE_QUOTA_H_
#define SHARDWELL_CACHE_STORE_QUOTA_H_

#include <cstdint>
#include <functional>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cache_store/upkeep/collector.h"

namespace shardwell {

// Keeps one writer within a store's size limit, without any communication between writers. It
// collects until an eighth of the limit is free, lets that many bytes be written, and then collects
// again. Each rank counts the shards of its whole group, so one group stays under the limit. Each
// further group may exceed it by an eighth. Thread-safe.
class Quota {
 public:
  // Deletes shards until the store holds at most `max_bytes`.
  using Collector = std::function<absl::StatusOr<Collected>(uint64_t max_bytes)>;

  Quota(uint64_t max_bytes, Collector collect)
      : max_bytes_(max_bytes), collect_(std::move(collect)) {}

  // Reserves `bytes`, collecting first if necessary, and then calls `write` and returns its status.
  //
  // `blocks_needed` is the number of blocks that a hit on this block needs, itself included. If
  // they cannot all fit, this fails with RESOURCE_EXHAUSTED, because the write would only evict one
  // of the others. It also fails if collection cannot free enough.
  absl::Status Spend(uint64_t bytes, int blocks_needed, absl::FunctionRef<absl::Status()> write);

 private:
  // Collects until `allowance` bytes are free, and makes them the new allowance.
  absl::Status MakeRoom(uint64_t allowance) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const uint64_t max_bytes_;
  const Collector collect_;
  absl::Mutex mutex_;
  // The number of bytes that may be written before the next collection.
  uint64_t allowance_ ABSL_GUARDED_BY(mutex_) = 0;
  int writes_in_flight_ ABSL_GUARDED_BY(mutex_) = 0;
  // Before this time, a full disk does not end the allowance.
  absl::Time next_early_collection_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  // The error of the last collection that did not free enough. It is returned, without another
  // collection, until `retry_at_`.
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  absl::Time retry_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_QUOTA_H_
