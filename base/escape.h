// Keeps control characters from users and models out of logs and terminals.
#ifndef SHARDWELL_BASE_ESCAPE_H_
#define SHARDWELL_BASE_ESCAPE_H_

#include <string>
#include <string_view>

namespace shardwell {

// Returns whether `c` can command a terminal, end a line, or reorder the text after it.
constexpr bool IsControlCharacter(char32_t c) {
  const bool separates_or_overrides = c >= 0x2028 && c <= 0x202E;
  const bool isolates = c >= 0x2066 && c <= 0x2069;
  return c < 0x20 || (c >= 0x7F && c <= 0x9F) || separates_or_overrides || isolates;
}

// Returns `bytes` as valid UTF-8, with each control character that is not in `kept` written as JSON
// writes it, as in \n or \u001b. So one line of JSON remains the same value.
std::string EscapeControlCharacters(std::string_view bytes, std::string_view kept = "");

}  // namespace shardwell

#endif  // SHARDWELL_BASE_ESCAPE_H_
