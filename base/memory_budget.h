// Counts the memory that a server holds for its clients against one limit.
#ifndef SHARDWELL_BASE_MEMORY_BUDGET_H_
#define SHARDWELL_BASE_MEMORY_BUDGET_H_

#include <cstddef>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace shardwell {

// The limit of --max-request-memory, and the sum of the reservations against it. The budget
// allocates nothing: whoever is about to hold memory reserves it first. It is thread-safe, and must
// outlive its reservations.
//
// A few large requests must not lock out the many small ones, so an eighth of the limit is kept for
// reservations of at most kSmallBytes.
class MemoryBudget {
 public:
  static constexpr size_t kSmallBytes = 1 << 20;

  explicit MemoryBudget(size_t limit) : limit_(limit) {}

  size_t limit() const { return limit_; }
  // Returns the most that caches may reserve in all, since they keep it while the server is idle.
  size_t cache_limit() const { return limit_ / 8; }
  // Returns the sum of the reservations.
  size_t used() const;

 private:
  friend class MemoryReservation;

  // Returns the total that holds the reservations of this size.
  size_t& TotalFor(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return bytes <= kSmallBytes ? small_bytes_ : large_bytes_;
  }
  // Checks that there is room to change a reservation from `held` bytes to `wanted`.
  absl::Status CheckRoom(size_t held, size_t wanted) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const size_t limit_;
  mutable absl::Mutex mutex_;
  size_t small_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t large_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// A share of a MemoryBudget, which is given back on destruction. It starts with no bytes, and is
// thread-safe.
class MemoryReservation {
 public:
  explicit MemoryReservation(MemoryBudget& budget) : budget_(budget) {}
  MemoryReservation(const MemoryReservation&) = delete;
  MemoryReservation& operator=(const MemoryReservation&) = delete;
  ~MemoryReservation() { Resize(0); }

  // Changes the reservation to `bytes`, for work that can still be refused. Shrinking always
  // succeeds. The error is RESOURCE_EXHAUSTED if there is no room now, and OUT_OF_RANGE if even an
  // idle server might have none. After an error, the reservation is as it was.
  absl::Status TryResize(size_t bytes);
  absl::Status TryGrow(size_t more_bytes) { return TryResize(bytes() + more_bytes); }
  // Changes the reservation to `bytes`, for work that has begun and should finish. That may take
  // the budget up to half as much again as its limit, beyond which the error is RESOURCE_EXHAUSTED.
  absl::Status TryOverdraw(size_t bytes);
  // Changes the reservation to `bytes` even beyond the limit, for memory that is held already.
  void Resize(size_t bytes);

  size_t bytes() const;

 private:
  void Set(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(budget_.mutex_);

  MemoryBudget& budget_;
  size_t bytes_ ABSL_GUARDED_BY(budget_.mutex_) = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_MEMORY_BUDGET_H_
