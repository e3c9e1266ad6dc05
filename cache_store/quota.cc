#include "cache_store/quota.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/status.h"

namespace shardwell {

absl::Status Quota::Spend(uint64_t charge, int depth, absl::FunctionRef<absl::Status()> write) {
  const uint64_t room = std::max(charge, max_bytes_ / 8);
  if (room + (depth - 1) * charge > max_bytes_) {
    return absl::ResourceExhaustedError(
        "--cache-store-size is too small for a prompt of this length");
  }
  {
    // A listing would miss the writes under way.
    const auto may_go = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return charge <= room_ || writing_ == 0;
    };
    const absl::MutexLock lock(mutex_, absl::Condition(&may_go));
    if (charge > room_) RETURN_IF_ERROR(MakeRoom(room));
    room_ -= charge;
    ++writing_;
  }
  absl::Status status = write();
  const absl::MutexLock lock(mutex_);
  --writing_;
  return status;
}

absl::Status Quota::MakeRoom(uint64_t room) {
  const absl::Time start = absl::Now();
  if (start < retry_at_) return failure_;
  const absl::StatusOr<Collected> collected = collect_(max_bytes_ - room);
  if (collected.ok() && collected->remaining_bytes <= max_bytes_ - room) {
    room_ = room;
    return absl::OkStatus();
  }
  failure_ = collected.ok() ? collected->trouble : collected.status();
  failure_.Update(absl::ResourceExhaustedError(
      "the store has reached --cache-store-size with files that are newer or damaged; see "
      "`shardwell cache verify`"));
  const absl::Time end = absl::Now();
  retry_at_ = end + std::min(4 * (end - start), absl::Minutes(1));
  return failure_;
}

}  // namespace shardwell
