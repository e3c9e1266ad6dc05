#include "worker/speculation/ngram_index.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "base/mix.h"

namespace shardwell {

std::vector<TokenId> NgramIndex::Continuation(std::span<const TokenId> tokens, int limit) {
  const int size = static_cast<int>(tokens.size());
  if (indexed_tokens_ == 0) ngrams_.reserve(size);
  while (indexed_tokens_ < size) match_end_ = IndexSuffixes(tokens.first(++indexed_tokens_));
  // A match close to the end means that the text repeats a short cycle, and the guess repeats it
  // too.
  std::vector<TokenId> drafts(match_end_ > 0 ? limit : 0);
  for (size_t i = 0; i < drafts.size(); ++i) {
    drafts[i] = tokens[match_end_ + i % (size - match_end_)];
  }
  return drafts;
}

// Two n-grams with one hash would only cost a wrong draft, and the same one on every rank.
int NgramIndex::IndexSuffixes(std::span<const TokenId> text) {
  const int end = static_cast<int>(text.size());
  const int longest = std::min(max_match_, end);
  // A long text's index is not in the cache, so all the entries that may be needed are fetched
  // together.
  absl::InlinedVector<uint64_t, 8> hashes = {0};
  for (int length = 1; length <= longest; ++length) {
    hashes.push_back(Mix(hashes.back(), text[end - length]));
    if (length >= min_match_) ngrams_.prefetch(hashes.back());
  }
  int match_end = 0;
  for (int length = min_match_; length <= longest; ++length) {
    const uint64_t hash = hashes[length];
    const auto [entry, is_new] = ngrams_.try_emplace(hash, Ngram{end});
    if (is_new) break;
    const Ngram earlier = std::exchange(entry->second, {end, /*repeated=*/true});
    match_end = earlier.last_end;
    // At this n-gram's first occurrence, the next longer n-gram was left out. It is needed now.
    if (!earlier.repeated && length < max_match_ && match_end > length) {
      ngrams_.try_emplace(Mix(hash, text[match_end - length - 1]), Ngram{match_end});
    }
  }
  return match_end;
}

}  // namespace shardwell
