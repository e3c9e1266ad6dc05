// Converts template values to text, byte for byte as Python does.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_PRINT_H_
#define SHARDWELL_TEXT_CHAT_JINJA_PRINT_H_

#include <optional>
#include <string>

#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// These are Python's str() and repr(). As in Jinja, str() of an undefined value is empty.
std::string Str(const Value& value);
std::string Repr(const Value& value);

// The options of Python's json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

// Writes `value` as json.dumps() does. Throws if it contains something that JSON cannot express.
std::string ToJson(const Value& value, const JsonStyle& style = {});

// Escapes the characters & < > ' and ", as Jinja's `escape` filter does.
std::string EscapeHtml(std::string_view text);

// Appends `piece` to `out`, and counts the work. Throws if `out` would exceed kMaxTextBytes.
void Append(std::string_view piece, std::string& out);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_PRINT_H_
