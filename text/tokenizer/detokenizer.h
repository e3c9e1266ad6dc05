// Incremental decoding of generated tokens into text.
#ifndef SHARDWELL_TEXT_TOKENIZER_DETOKENIZER_H_
#define SHARDWELL_TEXT_TOKENIZER_DETOKENIZER_H_

#include <span>
#include <string>

#include "base/types.h"
#include "base/utf8.h"
#include "text/tokenizer/tokenizer.h"

namespace shardwell {

// Turns tokens into text one at a time. Every piece of text is valid UTF-8, because the bytes of an
// incomplete character are held back. Not thread-safe.
class Detokenizer {
 public:
  // `context` holds the preceding tokens, usually the prompt. A tokenizer that strips a text's
  // first space does so only if `context` decodes to nothing. `tokenizer` must outlive this object.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> context,
              bool skip_special_tokens);

  // Returns the text that `token` completes. With `keep_special`, a special token is written even
  // if `skip_special_tokens` is set.
  std::string Add(TokenId token, bool keep_special = false);
  // Returns U+FFFD if the output ends inside a character, and otherwise nothing.
  std::string Finish() { return stream_.Finish(); }

 private:
  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  // Whether no token, in the context or since, has produced text yet.
  bool at_start_;
  Utf8Stream stream_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_DETOKENIZER_H_
