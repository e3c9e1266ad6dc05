// The target samples every drafted position with its ordinary noise, and a draft is accepted while
// it equals that sample. So the output is the same with any drafter or none, at any temperature.
#ifndef SHARDWELL_WORKER_SPECULATION_SPECULATION_H_
#define SHARDWELL_WORKER_SPECULATION_SPECULATION_H_

#include <functional>
#include <span>
#include <vector>

#include "base/types.h"

namespace shardwell {

inline constexpr TokenId kPaddingToken = -1;

// One batch item of a verifying pass.
struct DraftedBlock {
  std::span<const TokenId> row;  // The item's tokens before the block, or the last of them.
  std::span<const TokenId> drafts;
  std::span<const TokenId> samples;  // At each draft's position, and at the one after the last.
};

struct SpeculativeVerification {
  // By item: the drafts that held, then the first sample that differed or the one after them all.
  std::vector<std::vector<TokenId>> accepted_tokens;
  // By item: its row and then its accepted tokens, padded on the right with -1 to the longest.
  std::vector<std::vector<TokenId>> updated_cache;
};

SpeculativeVerification VerifyDrafts(std::span<const DraftedBlock> blocks);

// Guesses up to `limit` tokens that follow `tokens`. It must give every rank the same guess. Each
// sequence has a copy of its own, and only ever adds to `tokens`, so a drafter may keep state.
using Drafter = std::function<std::vector<TokenId>(std::span<const TokenId> tokens, int limit)>;

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_SPECULATION_SPECULATION_H_
