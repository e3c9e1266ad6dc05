// Prompt lookup: guesses that a text goes on as it did the last time that it ended the same way.
#ifndef SHARDWELL_WORKER_SPECULATION_NGRAM_INDEX_H_
#define SHARDWELL_WORKER_SPECULATION_NGRAM_INDEX_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/types.h"

namespace shardwell {

// The n-grams of one sequence. Each token is indexed once, so a guess costs the same at any length
// of context.
class NgramIndex {
 public:
  NgramIndex(int min_match, int max_match) : min_match_(min_match), max_match_(max_match) {}

  // Finds the longest suffix of `tokens`, of min_match to max_match tokens, that also occurs
  // earlier. Returns the `limit` tokens that followed its latest occurrence, or nothing if there is
  // no such suffix. `tokens` must start with the tokens of the call before.
  std::vector<TokenId> Continuation(std::span<const TokenId> tokens, int limit);

 private:
  struct Ngram {
    int last_end = 0;       // Where its latest occurrence ends in the text.
    bool repeated = false;  // Whether it has occurred more than once.
  };

  // Adds the n-grams that are suffixes of `text`. Returns where the previous occurrence of the
  // longest of them ends, or 0 if none has occurred before.
  int IndexSuffixes(std::span<const TokenId> text);

  int min_match_;
  int max_match_;
  // The n-grams by their hash. One that is longer than min_match_ is added only once its shorter
  // suffix has been repeated, so most text takes one entry for each token.
  absl::flat_hash_map<uint64_t, Ngram> ngrams_;
  int indexed_tokens_ = 0;
  int match_end_ = 0;  // What IndexSuffixes returned for the last of the indexed tokens.
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_SPECULATION_NGRAM_INDEX_H_
