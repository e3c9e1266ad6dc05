#include "worker/ngram_drafter.h"

#include <algorithm>
#include <utility>

#include "base/mix.h"

namespace shardwell {

std::vector<TokenId> NgramDrafter::operator()(std::span<const TokenId> tokens, int limit) {
  const int size = static_cast<int>(tokens.size());
  if (indexed_tokens_ == 0) last_ends_.reserve(size);
  while (indexed_tokens_ < size) match_end_ = IndexEnding(tokens.first(++indexed_tokens_));
  // A match close to the end means a short cycle, which the guess goes on around.
  std::vector<TokenId> drafts(match_end_ > 0 ? limit : 0);
  for (size_t i = 0; i < drafts.size(); ++i) {
    drafts[i] = tokens[match_end_ + i % (size - match_end_)];
  }
  return drafts;
}

// Two n-grams with one hash would only cost a wrong draft, and the same one on every rank.
int NgramDrafter::IndexEnding(std::span<const TokenId> text) {
  const int end = static_cast<int>(text.size());
  int match_end = 0;
  uint64_t hash = 0;
  for (int length = 1; length <= std::min(max_match_, end); ++length) {
    hash = Mix(hash, text[end - length]);
    if (length < min_match_) continue;
    const int earlier_end = std::exchange(last_ends_[hash], end);
    if (earlier_end == 0) break;
    match_end = earlier_end;
    // If that was the first place, its next longer n-gram has not been added yet.
    if (length < max_match_ && earlier_end > length) {
      last_ends_.try_emplace(Mix(hash, text[earlier_end - length - 1]), earlier_end);
    }
  }
  return match_end;
}

}  // namespace shardwell
