#ifndef SHARDWELL_TEXT_TOKENIZER_ADDED_TOKENS_H_
#define SHARDWELL_TEXT_TOKENIZER_ADDED_TOKENS_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/types.h"

namespace shardwell {

// A token that is found in the text as a whole, before BPE sees it.
struct AddedToken {
  TokenId id = 0;
  std::string content;
  bool single_word = false;  // Only where no word character is beside it.
  bool lstrip = false;       // Swallows the white space before it.
  bool rstrip = false;       // And after it.
};

// Finds added tokens, leftmost first and then longest.
class AddedTokens {
 public:
  struct Piece {
    std::string_view text;  // Plain text, never empty, if there is no token.
    std::optional<TokenId> token;
  };

  void Add(AddedToken token);

  // `text` must be valid UTF-8.
  std::vector<Piece> Split(std::string_view text) const;

 private:
  const AddedToken* LongestAtStartOf(std::string_view text) const;

  // A trie over bytes. Node 0 is the root.
  absl::flat_hash_map<std::pair<size_t, char>, size_t> children_;
  absl::flat_hash_map<size_t, AddedToken> ends_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_ADDED_TOKENS_H_
