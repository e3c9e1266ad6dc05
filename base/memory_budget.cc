// Decides whether a reservation fits the budget.
#include "base/memory_budget.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/units.h"

namespace shardwell {

size_t MemoryBudget::used() const {
  const absl::MutexLock lock(mutex_);
  return small_bytes_ + large_bytes_;
}

absl::Status MemoryBudget::CheckRoom(size_t held, size_t wanted) const {
  const size_t kept_for_small = limit_ / 8;
  if (const size_t most = limit_ - kept_for_small - cache_limit(); wanted > most) {
    return absl::OutOfRangeError(absl::StrCat(
        "the request needs ", FormatBytes(wanted), " of memory, and one request may have ",
        FormatBytes(most), "; make it smaller, or raise the server's --max-request-memory"));
  }
  const auto if_small = [](size_t bytes) { return bytes <= kSmallBytes ? bytes : 0; };
  const size_t small = small_bytes_ - if_small(held) + if_small(wanted);
  const size_t large = small_bytes_ + large_bytes_ - held + wanted - small;
  // Small reservations have their eighth even if Resize has taken the large ones beyond the limit.
  if (wanted <= kSmallBytes && small <= kept_for_small) return absl::OkStatus();
  if (large + std::max(small, kept_for_small) <= limit_) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("open requests have taken the server's ", FormatBytes(limit_),
                   " of memory for requests (--max-request-memory); try again later"));
}

absl::Status MemoryReservation::TryResize(size_t bytes) {
  const absl::MutexLock lock(budget_.mutex_);
  const absl::Status room = bytes > bytes_ ? budget_.CheckRoom(bytes_, bytes) : absl::OkStatus();
  if (room.ok()) Set(bytes);
  return room;
}

absl::Status MemoryReservation::TryOverdraw(size_t bytes) {
  const absl::MutexLock lock(budget_.mutex_);
  const size_t used = budget_.small_bytes_ + budget_.large_bytes_ - bytes_ + bytes;
  if (bytes > bytes_ && used > budget_.limit_ + budget_.limit_ / 2) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the answer has outgrown the server's ", FormatBytes(budget_.limit_),
                     " of memory for requests (--max-request-memory); stream it, or ask for less"));
  }
  Set(bytes);
  return absl::OkStatus();
}

void MemoryReservation::Resize(size_t bytes) {
  const absl::MutexLock lock(budget_.mutex_);
  Set(bytes);
}

size_t MemoryReservation::bytes() const {
  const absl::MutexLock lock(budget_.mutex_);
  return bytes_;
}

void MemoryReservation::Set(size_t bytes) {
  budget_.TotalFor(bytes_) -= bytes_;
  budget_.TotalFor(bytes) += bytes;
  bytes_ = bytes;
}

}  // namespace shardwell
