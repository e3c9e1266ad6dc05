// Byte-pair encoding, the stage of the tokenizer that turns a word into token ids.
#ifndef SHARDWELL_TEXT_TOKENIZER_BPE_H_
#define SHARDWELL_TEXT_TOKENIZER_BPE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/json_fwd.h"
#include "base/types.h"
#include "text/tokenizer/scratch.h"
#include "text/tokenizer/token_sink.h"

namespace shardwell {

// The `model` of tokenizer.json, with or without byte fallback. It is immutable, and so
// thread-safe.
class Bpe {
 public:
  using Vocabulary = absl::flat_hash_map<std::string, TokenId>;

  // The memory in which words are merged. One serves all the words of a text.
  struct Workspace {
    // A possible merge is a rank and a position.
    using Candidate = std::pair<int, int>;
    // The positions of a symbol's neighbours.
    struct Links {
      int previous;
      int next;
    };

    explicit Workspace(ScratchMeter& meter) : symbols(meter), links(meter), queue(meter) {}

    Scratch<std::vector<TokenId>> symbols;
    Scratch<std::vector<Links>> links;
    Scratch<std::vector<Candidate>> queue;
  };

  // Reads the `model` object. Other model types, dropout and subword affixes are errors.
  static absl::StatusOr<Bpe> FromJson(const Json& json);

  // Adds the tokens of one word to `out`. It takes O(n log n) time for a word of n bytes, and stops
  // as soon as the word is known to have more tokens than `out` has room for.
  absl::Status Encode(std::string_view word, Workspace& work, TokenSink& out) const;

  // Returns a lower bound on the number of tokens that these characters take, in any order and
  // however they are split into words. The bounds of several texts add up.
  double LeastTokens(std::string_view characters) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  // Returns the id of `token`, spelled as in `vocab`, or nullopt if there is no such token.
  std::optional<TokenId> IdOf(std::string_view token) const;

 private:
  // A rule that joins two adjacent tokens into `result`. Rules of lower rank apply first.
  struct Merge {
    int rank;
    TokenId result;
  };

  // A token that stands for what the vocabulary lacks.
  struct Symbol {
    TokenId id;
    std::string spelling;
  };

  std::optional<Symbol> FindSymbol(const std::string& spelling) const;
  absl::Status ReadMerges(const Json& merges);
  void MeasureTokens();
  // Calls `visit` with the id and the spelling of each of the word's tokens before any merge, until
  // it returns an error.
  template <typename Visit>
  absl::Status ForEachSymbol(std::string_view word, Visit visit) const;
  // Merges `work.symbols`, and moves the result to `out`.
  absl::Status MergeSymbols(Workspace& work, TokenSink& out) const;
  const Merge* FindMerge(TokenId left, TokenId right) const;

  Vocabulary vocabulary_;
  absl::flat_hash_map<std::pair<TokenId, TokenId>, Merge> merges_;
  // The token of each ASCII character, which saves most lookups in `vocabulary_`.
  std::array<std::optional<TokenId>, 128> ascii_tokens_;
  // The <0xNN> token for each byte. All are nullopt without byte fallback.
  std::array<std::optional<Symbol>, 256> byte_tokens_;
  std::optional<Symbol> unknown_;
  // The size in bytes of the longest token that contains each byte, and each pair of adjacent
  // bytes. It is 0 if no token does.
  std::array<uint32_t, 256> longest_with_byte_{};
  std::vector<std::array<uint32_t, 256>> longest_with_pair_ =
      std::vector<std::array<uint32_t, 256>>(256);
  // Whether a run of unknown characters becomes a single unknown token.
  bool fuse_unknown_ = false;
  // Whether a word that is in the vocabulary becomes that token without any merging.
  bool ignore_merges_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_BPE_H_
