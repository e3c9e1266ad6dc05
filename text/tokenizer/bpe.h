// Byte-pair encoding, the stage of the tokenizer that turns a word into token ids.
#ifndef SHARDWELL_TEXT_TOKENIZER_BPE_H_
#define SHARDWELL_TEXT_TOKENIZER_BPE_H_

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/json_fwd.h"
#include "base/types.h"

namespace shardwell {

// The `model` of tokenizer.json, with or without byte fallback. It is immutable, and so
// thread-safe.
class Bpe {
 public:
  using Vocabulary = absl::flat_hash_map<std::string, TokenId>;

  // Reads the `model` object. Other model types, dropout and subword affixes are errors.
  static absl::StatusOr<Bpe> FromJson(const Json& json);

  // Appends the tokens of one word to `out`. It takes O(n log n) time for a word of n bytes.
  void Encode(std::string_view word, std::vector<TokenId>& out) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  // Returns the id of `token`, spelled as in `vocab`, or nullopt if there is no such token.
  std::optional<TokenId> IdOf(std::string_view token) const;

 private:
  // A rule that joins two adjacent tokens into `result`. Rules of lower rank apply first.
  struct Merge {
    int rank;
    TokenId result;
  };

  absl::Status ReadMerges(const Json& merges);
  // Returns the tokens of the word's characters, before any merge.
  std::vector<TokenId> InitialSymbols(std::string_view word) const;
  const Merge* FindMerge(TokenId left, TokenId right) const;

  Vocabulary vocabulary_;
  absl::flat_hash_map<std::pair<TokenId, TokenId>, Merge> merges_;
  // The <0xNN> token for each byte. All are nullopt without byte fallback.
  std::array<std::optional<TokenId>, 256> byte_tokens_;
  std::optional<TokenId> unknown_;
  // Whether a run of unknown characters becomes a single unknown token.
  bool fuse_unknown_ = false;
  // Whether a word that is in the vocabulary becomes that token without any merging.
  bool ignore_merges_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_BPE_H_
