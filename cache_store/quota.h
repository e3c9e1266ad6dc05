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

// Keeps one writer within a store's cap, with no word between writers. It collects until an eighth
// of the cap is free, writes that much, and collects again. Each rank charges for its whole group's
// shards, so a group stays under the cap; each further group may add an eighth. Thread-safe.
class Quota {
 public:
  // `collect` brings the store down to the given bytes.
  using Collector = std::function<absl::StatusOr<Collected>(uint64_t max_bytes)>;

  Quota(uint64_t max_bytes, Collector collect)
      : max_bytes_(max_bytes), collect_(std::move(collect)) {}

  // Makes room for `charge` bytes, and calls `write`. Refuses if the `depth` blocks that a hit
  // would need, this one included, cannot all stay: one of them would only be evicted for it.
  absl::Status Spend(uint64_t charge, int depth, absl::FunctionRef<absl::Status()> write);

 private:
  absl::Status MakeRoom(uint64_t room) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const uint64_t max_bytes_;
  const Collector collect_;
  absl::Mutex mutex_;
  uint64_t room_ ABSL_GUARDED_BY(mutex_) = 0;
  int writing_ ABSL_GUARDED_BY(mutex_) = 0;
  // Why the last collection was of no use, and when another is worth its cost.
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  absl::Time retry_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_QUOTA_H_
