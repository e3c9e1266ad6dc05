// Converts numbers, constants and the characters of strings, as JSON or Python writes them, to
// JSON.
#ifndef SHARDWELL_TEXT_ANSWER_LITERALS_H_
#define SHARDWELL_TEXT_ANSWER_LITERALS_H_

#include <optional>
#include <string>
#include <string_view>

#include "text/answer/cursor.h"
#include "text/answer/value_schema.h"

namespace shardwell {

// A value as JSON text.
struct Literal {
  JsonType type;
  std::string json;
};

// Returns the number, boolean or null that `word` spells, or nullopt if it spells none. A number
// keeps all its digits. Other spellings than JSON's count too, such as True, None, +1, .5 and 007.
std::optional<Literal> ParseLiteral(std::string_view word);

// Reads what follows a backslash in a string, and returns the text that the escape stands for. An
// unknown escape, as in "\d+", keeps its backslash. Python's further escapes, such as \x41, are
// known only if `python` is set, and \/ only if it is not. The result means nothing if `in` is
// starved.
std::string ReadEscape(Cursor& in, bool python);

// Appends `bytes`, which may be part of a character, to a JSON string that is open in `json`.
void AppendToJsonString(std::string_view bytes, std::string& json);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_LITERALS_H_
