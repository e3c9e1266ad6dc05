#ifndef SHARDWELL_WORKER_SPECULATION_NGRAM_DRAFTER_H_
#define SHARDWELL_WORKER_SPECULATION_NGRAM_DRAFTER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/types.h"

namespace shardwell {

// A Drafter for one sequence. It finds the latest earlier place where the longest ending of the
// text, of `min_match` to `max_match` tokens, also stands, and guesses what followed it there. It
// indexes each token once, so a draft costs the same at any length of context.
class NgramDrafter {
 public:
  NgramDrafter(int min_match, int max_match) : min_match_(min_match), max_match_(max_match) {}

  std::vector<TokenId> operator()(std::span<const TokenId> tokens, int limit);

 private:
  struct Ngram {
    int last_end = 0;
    bool repeated = false;
  };

  // Adds the n-grams that end `text`. Returns where the longest of them last ended before, or 0.
  int IndexEnding(std::span<const TokenId> text);

  int min_match_;
  int max_match_;
  // By hash. One that is longer than `min_match_` is added only once its shorter ending has been
  // repeated, so most text takes one entry for each token.
  absl::flat_hash_map<uint64_t, Ngram> ngrams_;
  int indexed_tokens_ = 0;
  int match_end_ = 0;  // What IndexEnding returned for the last of those tokens.
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_SPECULATION_NGRAM_DRAFTER_H_
