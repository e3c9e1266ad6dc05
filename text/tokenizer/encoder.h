// Runs a text through the stages of a tokenizer, one word at a time.
#ifndef SHARDWELL_TEXT_TOKENIZER_ENCODER_H_
#define SHARDWELL_TEXT_TOKENIZER_ENCODER_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/types.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/scratch.h"
#include "text/tokenizer/token_sink.h"

namespace shardwell {

// Holds the stages of encoding. Set the public ones first, and then add the tokens. Its const
// functions are thread-safe.
class TextEncoder {
 public:
  // Adds a token that is matched before normalization, or after it if `normalized` is set.
  absl::Status AddToken(AddedToken token, bool normalized);
  absl::StatusOr<std::string> Normalize(std::string_view text) const;

  // Adds the tokens of `text`, which must be valid UTF-8, to `out`.
  absl::Status Encode(std::string_view text, bool add_special_tokens, ScratchMeter& meter,
                      TokenSink& out) const;

  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Bpe bpe;
  // The special tokens that the post-processor puts around a text.
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;

 private:
  // The state of one call of Encode.
  struct Call {
    ScratchMeter& meter;
    TokenSink& out;
    Bpe::Workspace work{meter};
  };

  absl::Status RefuseIfFarTooLong(std::string_view text, Call& call) const;
  absl::Status EncodeNormalized(std::string_view text, bool starts_text, Call& call) const;
  absl::StatusOr<double> LeastTokens(std::string_view normalized, ScratchMeter& meter) const;

  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  // The most that LeastTokens counts for text that becomes a single token. It is more than 1 only
  // for a long one of `normalized_tokens_`.
  double most_for_one_token_ = 1;
  // Whether one of `normalized_tokens_` consumes the white space beside it.
  bool strips_normalized_text_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_ENCODER_H_
