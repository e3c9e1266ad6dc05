#include "worker/speculation.h"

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

Drafter NgramDrafter(int min_match, int max_match) {
  return [min_match, max_match](std::span<const TokenId> tokens, int limit) {
    const int size = static_cast<int>(tokens.size());
    int best_length = min_match - 1;
    int best_end = 0;
    for (int end = size - 1; end > 0 && best_length < max_match; --end) {
      int length = 0;
      while (length < std::min(max_match, end) &&
             tokens[end - 1 - length] == tokens[size - 1 - length]) {
        ++length;
      }
      if (length > best_length) {
        best_length = length;
        best_end = end;
      }
    }
    // A match close to the end means a short cycle, which the guess goes on around.
    std::vector<TokenId> drafts(best_end > 0 ? limit : 0);
    for (size_t i = 0; i < drafts.size(); ++i) drafts[i] = tokens[best_end + i % (size - best_end)];
    return drafts;
  };
}

}  // namespace shardwell
