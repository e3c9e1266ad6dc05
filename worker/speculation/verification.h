// Decides which drafted tokens stand. The model samples every drafted position with that position's
// ordinary noise, and drafts are accepted for as long as they equal those samples. So the output is
// the same with any drafter or none, at any temperature.
#ifndef SHARDWELL_WORKER_SPECULATION_VERIFICATION_H_
#define SHARDWELL_WORKER_SPECULATION_VERIFICATION_H_

#include <span>
#include <vector>

#include "base/types.h"

namespace shardwell {

inline constexpr TokenId kPaddingToken = -1;

// One sequence of a forward pass that verifies drafts.
struct DraftedBlock {
  std::span<const TokenId> row;  // The sequence's tokens before the drafts, or just the last ones.
  std::span<const TokenId> drafts;
  // What the model sampled at each draft's position, and then at the position after the last.
  std::span<const TokenId> samples;
};

// Both members have an entry for each DraftedBlock.
struct SpeculativeVerification {
  // The drafts that were right, followed by the model's own sample at the next position.
  std::vector<std::vector<TokenId>> accepted_tokens;
  // The block's row followed by its accepted tokens. Shorter ones are padded with kPaddingToken.
  std::vector<std::vector<TokenId>> updated_cache;
};

SpeculativeVerification VerifyDrafts(std::span<const DraftedBlock> blocks);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_SPECULATION_VERIFICATION_H_
