// The `added_tokens` of tokenizer.json, such as <|im_start|>, which are matched before BPE runs.
#ifndef SHARDWELL_TEXT_TOKENIZER_ADDED_TOKENS_H_
#define SHARDWELL_TEXT_TOKENIZER_ADDED_TOKENS_H_

#include <bitset>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/types.h"

namespace shardwell {

// A token that is matched in the text as a whole string.
struct AddedToken {
  TokenId id = 0;
  std::string content;
  // Whether the token matches only where no word character is next to it.
  bool single_word = false;
  // Whether the token also consumes the white space before it.
  bool lstrip = false;
  // Whether the token also consumes the white space after it.
  bool rstrip = false;
};

// A set of added tokens to search for. The leftmost match wins, and then the longest.
class AddedTokens {
 public:
  // Either an added token, or a non-empty run of the plain text between such tokens.
  struct Piece {
    std::string_view text;
    std::optional<TokenId> token;
  };

  void Add(AddedToken token);

  // Splits `text`, which must be valid UTF-8, at the added tokens, and calls `visit` for each piece
  // until it returns an error. The pieces point into `text`.
  absl::Status Split(std::string_view text,
                     absl::FunctionRef<absl::Status(const Piece&)> visit) const;

 private:
  // Returns the longest token that `text` starts with, or null.
  const AddedToken* LongestAtStartOf(std::string_view text) const;

  // The tokens form a trie over bytes, whose root is node 0. This maps a node and a byte to a
  // child.
  absl::flat_hash_map<std::pair<size_t, char>, size_t> children_;
  absl::flat_hash_map<size_t, AddedToken> token_at_node_;
  // The bytes with which some token starts.
  std::bitset<256> first_bytes_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_ADDED_TOKENS_H_
