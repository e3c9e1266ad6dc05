// Values as text, to the byte as Python writes them.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_PRINT_H_
#define SHARDWELL_TEXT_CHAT_JINJA_PRINT_H_

#include <optional>
#include <string>

#include "text/chat/jinja/value.h"

namespace shardwell::jinja {

// str() and repr().
std::string Str(const Value& value);
std::string Repr(const Value& value);

// json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};
std::string ToJson(const Value& value, const JsonStyle& style = {});

std::string EscapeHtml(std::string_view text);

// Adds to a text that is being built, within the budget.
void Append(std::string_view piece, std::string& out);

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_PRINT_H_
