#include "coordinator/api/restricted_masks.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace shardwell {
namespace {

// Leaves in `mask` only the tokens that `other` allows too. An empty mask allows every token.
void Intersect(std::string other, std::string& mask) {
  if (mask.empty()) {
    mask = std::move(other);
  } else if (!other.empty()) {
    std::ranges::transform(mask, other, mask.begin(), std::bit_and<char>());
  }
}

}  // namespace

RestrictedMasks::RestrictedMasks(std::shared_ptr<const TokenRules> rules, int prompt,
                                 MaskSource grammar)
    : rules_(std::move(rules)), grammar_(std::move(grammar)), progress_(rules_->Start(prompt)) {}

std::vector<std::string> RestrictedMasks::Masks(int first, std::span<const TokenId> output,
                                                std::span<const TokenId> drafts) {
  // The grammar is called under the lock, so that it and the rules see the calls in one order.
  const absl::MutexLock lock(mutex_);
  // A call for an abandoned step may come late and not match the position. Its masks are not used.
  const int already_seen = progress_.length - first;
  if (already_seen < 0 || already_seen > std::ssize(output)) return {rules_->MaskOfNoToken()};
  for (const TokenId token : output.subspan(already_seen)) rules_->Advance(token, progress_);

  // A grammar gives no masks beyond the first draft that it forbids.
  std::vector<std::string> masks =
      grammar_ ? grammar_(first, output, drafts) : std::vector<std::string>(1 + drafts.size());
  Intersect(rules_->Mask(progress_), masks[0]);
  status_.Update(rules_->CheckLeavesAToken(masks[0], progress_));
  TokenRules::Progress drafted = progress_;
  for (size_t i = 1; i < masks.size(); ++i) {
    rules_->Advance(drafts[i - 1], drafted);
    Intersect(rules_->Mask(drafted), masks[i]);
  }
  return masks;
}

absl::Status RestrictedMasks::status() const {
  const absl::MutexLock lock(mutex_);
  return status_;
}

}  // namespace shardwell
