#ifndef SHARDWELL_TEXT_TOKENIZER_DETOKENIZER_H_
#define SHARDWELL_TEXT_TOKENIZER_DETOKENIZER_H_

#include <span>
#include <string>

#include "base/types.h"
#include "base/utf8.h"
#include "text/tokenizer/tokenizer.h"

namespace shardwell {

// Turns tokens into text one at a time. Every piece is valid UTF-8.
class Detokenizer {
 public:
  // The text continues `context`, so it keeps its first space unless the context has no text.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> context,
              bool skip_special_tokens);

  // A special token is written even if they are skipped, when `keep`.
  std::string Add(TokenId token, bool keep = false);
  std::string Finish() { return stream_.Finish(); }

 private:
  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  bool at_start_;
  Utf8Stream stream_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_DETOKENIZER_H_
