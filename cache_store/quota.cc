// Decides when a writer must collect, and backs off from collections that do not help.
#include "cache_store/quota.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/status.h"

namespace shardwell {
namespace {

// A collection frees one part in this many of the size limit.
constexpr uint64_t kAllowanceDivisor = 8;
// After a failed collection, the next one waits this many times as long as the failed one took.
constexpr int kBackoffFactor = 4;
constexpr absl::Duration kMaxBackoff = absl::Minutes(1);

}  // namespace

absl::Status Quota::Spend(uint64_t bytes, int blocks_needed,
                          absl::FunctionRef<absl::Status()> write) {
  const uint64_t allowance = std::max(bytes, max_bytes_ / kAllowanceDivisor);
  if (allowance + (blocks_needed - 1) * bytes > max_bytes_) {
    return absl::ResourceExhaustedError(
        "--cache-store-size is too small for a prompt of this length");
  }
  {
    // A collection waits for the writes in flight, because its listing would miss them.
    const auto can_proceed = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return bytes <= allowance_ || writes_in_flight_ == 0;
    };
    const absl::MutexLock lock(mutex_, absl::Condition(&can_proceed));
    if (bytes > allowance_) RETURN_IF_ERROR(MakeRoom(allowance));
    allowance_ -= bytes;
    ++writes_in_flight_;
  }
  absl::Status status = write();
  const absl::MutexLock lock(mutex_);
  --writes_in_flight_;
  // Other groups may have filled the disk, and a collection then makes room. If something else has,
  // none will, so this happens seldom.
  if (absl::IsResourceExhausted(status) && absl::Now() >= next_early_collection_) {
    next_early_collection_ = absl::Now() + kMaxBackoff;
    allowance_ = 0;
  }
  return status;
}

absl::Status Quota::MakeRoom(uint64_t allowance) {
  const absl::Time start = absl::Now();
  if (start < retry_at_) return failure_;
  const absl::StatusOr<Collected> collected = collect_(max_bytes_ - allowance);
  if (collected.ok() && collected->remaining_bytes <= max_bytes_ - allowance) {
    allowance_ = allowance;
    return absl::OkStatus();
  }
  failure_ = collected.ok() ? collected->first_error : collected.status();
  // Update keeps an earlier error, so this applies only if the collection itself had none.
  failure_.Update(absl::ResourceExhaustedError(
      "the store has reached --cache-store-size with files that are newer or damaged; see "
      "`shardwell cache verify`"));
  const absl::Time end = absl::Now();
  retry_at_ = end + std::min(kBackoffFactor * (end - start), kMaxBackoff);
  return failure_;
}

}  // namespace shardwell
