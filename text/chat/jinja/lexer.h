// Splits the source of a Jinja template into tokens.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_LEXER_H_
#define SHARDWELL_TEXT_CHAT_JINJA_LEXER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shardwell::jinja {

// A lexical token of a template. It is unrelated to a model's tokens.
struct Token {
  // kData is literal text outside tags. A tag is kOutput for `{{` or kStatement for `{%`, then the
  // tokens inside it, and then kClose.
  enum class Kind : uint8_t {
    kData,
    kOutput,
    kStatement,
    kClose,
    kName,
    kNumber,
    kString,
    kOperator,
    kEnd
  };

  Kind kind;
  // For a kString, this is the value, without quotes and with escapes resolved.
  std::string text;
  int line;
};

// Returns the tokens of `source`, which must be valid UTF-8, with kEnd last. White space is handled
// with trim_blocks and lstrip_blocks on, as in transformers. Throws Error on bad syntax.
std::vector<Token> Lex(std::string_view source);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_LEXER_H_
