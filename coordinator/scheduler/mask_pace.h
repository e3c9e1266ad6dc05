// Decides whether a constrained sequence's token masks are made during its steps, or ahead of them.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_MASK_PACE_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_MASK_PACE_H_

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "coordinator/scheduler/sequence.h"

namespace shardwell {

// Masks are normally made while the model runs, and the ranks wait for them before they sample.
// Once one is late, the sequence's masks are made *ahead*: it samples, without drafts, only when
// the mask for its next token is in hand. It goes back after several quick masks in a row.
class MaskPace {
 public:
  // Returns whether the sequence may be given a row that samples. `is_sampling` says whether such a
  // row is in flight, which would use up the mask in hand.
  bool MaySample(bool is_sampling) const { return !is_ahead() || (mask_ && !is_sampling); }
  bool MayDraft() const { return !mask_; }
  // Returns whether a query should be made for the mask of the next token, outside any step.
  bool WantsMaskAhead() const { return is_ahead() && !mask_ && !awaits_mask_; }

  // Returns the query for the masks of the sequence's next token and of `drafts`.
  MaskQuery Query(const SequenceSpec& spec, std::span<const TokenId> drafts) {
    MaskQuery query{.id = spec.id,
                    .request = spec.request_id(),
                    .drafts = {drafts.begin(), drafts.end()},
                    .mask_in_hand = mask_};
    if (mask_ || awaits_mask_ || !spec.masks) return query;
    if (lifetime_ == nullptr) lifetime_ = std::make_shared<bool>();
    const std::span<const TokenId> output = spec.tokens.output();
    query.source = spec.masks;
    query.first = queried_tokens_;
    query.output.assign(output.begin() + queried_tokens_, output.end());
    query.wanted = lifetime_;
    if (is_ahead()) query.last_cost = last_cost_;
    queried_tokens_ = static_cast<int>(output.size());
    awaits_mask_ = is_ahead();
    return query;
  }

  // Notes that a step has gone on without the masks that it asked for. Each time, going back takes
  // twice as many quick masks, so that a grammar cannot hold up step after step.
  void OnLate() {
    awaits_mask_ = true;
    quick_masks_needed_ = quick_masks_in_a_row_ =
        std::clamp(2 * quick_masks_in_a_row_, kFewestQuickMasks, kMostQuickMasks);
  }

  // Takes the mask that was late, or was asked for ahead.
  void OnMask(std::string mask, MaskCost cost) {
    awaits_mask_ = false;
    mask_ = std::move(mask);
    last_cost_ = cost;
    quick_masks_needed_ =
        cost == MaskCost::kQuick ? quick_masks_needed_ - 1 : quick_masks_in_a_row_;
  }

  // Notes that the sequence has got a token, so that the mask in hand is of no more use.
  void OnToken() { mask_.reset(); }

 private:
  static constexpr int kFewestQuickMasks = 4;
  static constexpr int kMostQuickMasks = 256;

  bool is_ahead() const { return quick_masks_needed_ > 0; }

  // The number of output tokens that have been passed to the sequence's MaskSource.
  int queried_tokens_ = 0;
  // How many quick masks in a row end the making of masks ahead, and how many are still needed.
  int quick_masks_in_a_row_ = 0;
  int quick_masks_needed_ = 0;
  MaskCost last_cost_ = MaskCost::kSlow;
  // Whether OnMask is due.
  bool awaits_mask_ = false;
  std::optional<std::string> mask_;
  // The queries' `wanted` point to this.
  std::shared_ptr<const void> lifetime_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_MASK_PACE_H_
