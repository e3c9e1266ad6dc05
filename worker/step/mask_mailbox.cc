#include "worker/step/mask_mailbox.h"

#include <algorithm>

#include "base/status.h"
#include "base/types.h"

namespace shardwell {

void MaskMailbox::Deliver(rank::Masks masks) {
  const absl::MutexLock lock(mutex_);
  masks_ = std::move(masks);
}

void MaskMailbox::Close() {
  const absl::MutexLock lock(mutex_);
  closed_ = true;
}

absl::StatusOr<rank::Masks> MaskMailbox::Await(const rank::MaskRequest& request, int vocab) {
  const auto should_wake = [this]()
                               ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return closed_ || masks_; };
  const absl::MutexLock lock(mutex_);
  if (!mutex_.AwaitWithTimeout(absl::Condition(&should_wake), timeout_)) {
    return absl::DeadlineExceededError("the coordinator sent no token masks");
  }
  if (closed_) return absl::AbortedError("the epoch has ended");
  rank::Masks masks = *std::move(masks_);
  masks_.reset();
  int uses = 0;
  for (const rank::MaskRequest::Row& row : request.rows()) uses += row.drafts_size() + 1;
  const auto names_valid_mask = [&](uint32_t use) {
    if (use >= masks.masks_size()) return false;
    const std::string& mask = masks.masks(static_cast<int>(use));
    return mask.empty() || mask.size() == MaskBytes(vocab);
  };
  if (masks.step() != request.step() || masks.mask_indexes_size() != uses ||
      !std::ranges::all_of(masks.mask_indexes(), names_valid_mask)) {
    return Invalid("the coordinator sent token masks that do not fit the step");
  }
  return masks;
}

}  // namespace shardwell
