// A reservation of memory that several holders add to.
#ifndef SHARDWELL_TEXT_GRAMMAR_SHARED_RESERVATION_H_
#define SHARDWELL_TEXT_GRAMMAR_SHARED_RESERVATION_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "base/memory_budget.h"

namespace shardwell {

// The budget sees one large reservation, where many small ones would use up the part that it keeps
// for small requests. Thread-safe.
class SharedReservation {
 public:
  explicit SharedReservation(MemoryBudget& budget) : reservation_(budget) {}

  // These are MemoryReservation's TryResize and Resize, by a difference that may be negative.
  absl::Status TryAdd(int64_t bytes) {
    const absl::MutexLock lock(mutex_);
    return reservation_.TryResize(reservation_.bytes() + bytes);
  }
  void Add(int64_t bytes) {
    const absl::MutexLock lock(mutex_);
    reservation_.Resize(reservation_.bytes() + bytes);
  }

 private:
  absl::Mutex mutex_;
  MemoryReservation reservation_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_SHARED_RESERVATION_H_
