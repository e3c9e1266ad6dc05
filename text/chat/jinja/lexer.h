#ifndef SHARDWELL_TEXT_CHAT_JINJA_LEXER_H_
#define SHARDWELL_TEXT_CHAT_JINJA_LEXER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shardwell::jinja {

struct Token {
  // A tag is kOutput or kStatement, then its words, then kClose.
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
  std::string text;  // Of a string: what it stands for.
  int line;
};

// With trim_blocks and lstrip_blocks, as transformers sets them. `source` must be valid UTF-8. The
// last token is kEnd.
std::vector<Token> Lex(std::string_view source);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_LEXER_H_
