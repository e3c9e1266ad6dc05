// Looks up each token's bytes, and passes them through a Utf8Stream.
#include "text/tokenizer/detokenizer.h"

#include <algorithm>
#include <string_view>

namespace shardwell {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> context,
                         bool skip_special_tokens)
    : tokenizer_(&tokenizer),
      skip_special_tokens_(skip_special_tokens),
      at_start_(std::ranges::all_of(
          context, [&](TokenId id) { return skip_special_tokens && tokenizer.IsSpecial(id); })) {}

std::string Detokenizer::Add(TokenId token, bool keep_special) {
  std::string_view bytes = tokenizer_->BytesOf(token);
  if (bytes.empty() || (skip_special_tokens_ && !keep_special && tokenizer_->IsSpecial(token)))
    return "";
  if (at_start_ && tokenizer_->strips_first_space() && bytes[0] == ' ') bytes.remove_prefix(1);
  at_start_ = false;
  return stream_.Append(bytes);
}

}  // namespace shardwell
