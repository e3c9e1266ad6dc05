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

// The `model` of tokenizer.json: byte-pair encoding, with or without byte fallback.
class Bpe {
 public:
  using Vocabulary = absl::flat_hash_map<std::string, TokenId>;

  static absl::StatusOr<Bpe> FromJson(const Json& json);

  // Appends the tokens of one word, in O(n log n) however long it is.
  void Encode(std::string_view word, std::vector<TokenId>& out) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::optional<TokenId> IdOf(std::string_view token) const;

 private:
  struct Merge {
    int rank;
    TokenId result;
  };

  absl::Status ReadMerges(const Json& merges);
  std::vector<TokenId> InitialSymbols(std::string_view word) const;
  const Merge* FindMerge(TokenId left, TokenId right) const;

  Vocabulary vocabulary_;
  absl::flat_hash_map<std::pair<TokenId, TokenId>, Merge> merges_;
  std::array<std::optional<TokenId>, 256> byte_tokens_;  // Empty without byte fallback.
  std::optional<TokenId> unknown_;
  bool fuse_unknown_ = false;
  bool whole_words_first_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_BPE_H_
