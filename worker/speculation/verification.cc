#include "worker/speculation/verification.h"

#include <algorithm>
#include <cstddef>

namespace shardwell {

SpeculativeVerification VerifyDrafts(std::span<const DraftedBlock> blocks) {
  SpeculativeVerification result;
  size_t longest = 0;
  for (const auto& [row, drafts, samples] : blocks) {
    const auto last = std::ranges::mismatch(drafts, samples).in2;
    const auto& accepted = result.accepted_tokens.emplace_back(samples.begin(), last + 1);
    auto& updated = result.updated_cache.emplace_back(row.begin(), row.end());
    updated.insert(updated.end(), accepted.begin(), accepted.end());
    longest = std::max(longest, updated.size());
  }
  for (auto& row : result.updated_cache) row.resize(longest, kPaddingToken);
  return result;
}

}  // namespace shardwell
