// Blanks out a grammar's literals and comments, and then scans what is left.
#include "text/grammar/user_grammar.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/grammar/regex.h"

namespace shardwell::grammar {
namespace {

// Returns `text` without its comments, and with nothing inside its strings and its character
// classes or, in Lark, regular expressions. None of those spans lines.
std::string Skeleton(std::string_view text, bool is_lark) {
  std::string skeleton;
  // This is the byte that ends the present literal or comment.
  char end = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (end != 0 && c != end && c != '\n') {
      if (c == '\\' && end != '\n' && !text.substr(i + 1).starts_with('\n')) ++i;
    } else if (end != 0) {
      end = 0;
      skeleton += c;
    } else if (c == '#' || (is_lark && text.substr(i).starts_with("//"))) {
      end = '\n';
    } else {
      if (c == '"' || (is_lark && c == '/')) end = c;
      if (c == '[' && !is_lark) end = ']';
      skeleton += c;
    }
  }
  return skeleton;
}

absl::Status CheckLimits(std::string_view skeleton) {
  int line = 1;
  int depth = 0;
  // The value of the digits so far, or -1 if they are part of a name.
  int count = 0;
  for (const char c : skeleton) {
    line += c == '\n' ? 1 : 0;
    depth += (c == '(' || c == '[' ? 1 : 0) - (c == ')' || c == ']' ? 1 : 0);
    if (absl::ascii_isdigit(c)) {
      if (count >= 0) count = count * 10 + (c - '0');
    } else if (c != '.') {
      count = absl::ascii_isalpha(c) || c == '_' || c == '-' ? -1 : 0;
    } else {
      count = std::min(count, 0);
    }
    if (depth > kMaxGroupDepth)
      return Invalid("in line ", line, ", groups are nested deeper than ", kMaxGroupDepth);
    if (count > kMaxPatternSize)
      return Invalid("in line ", line, ", a count is above ", kMaxPatternSize);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<UserGrammar> CheckUserGrammar(std::string_view text) {
  if (!IsValidUtf8(text) || absl::StrContains(text, '\0'))
    return Invalid("it must be UTF-8 text without NUL bytes");
  UserGrammar grammar{
      absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"), {{"\r\n", "\n"}, {"\r", "\n"}})};
  if (absl::StripAsciiWhitespace(grammar.text).empty()) return Invalid("it is empty");
  grammar.is_lark = !absl::StrContains(Skeleton(grammar.text, /*is_lark=*/true), "::=");
  std::string skeleton = Skeleton(grammar.text, grammar.is_lark);
  RETURN_IF_ERROR(CheckLimits(skeleton));
  std::erase_if(skeleton, [](char c) { return c == ' ' || c == '\t'; });
  if (absl::StrContains(skeleton, grammar.is_lark ? "]:" : "]::="))
    return Invalid("attributes of a rule, such as [max_tokens=10], are not supported");
  if (absl::StrContains(skeleton, "%json"))
    return Invalid("Lark's `%json` is not supported; give the schema as the output format");
  if (absl::StrContainsIgnoreCase(grammar.text, "\\p{"))
    return Invalid(
        "`\\p{...}` is not supported in a grammar; list the ranges, or use a regular expression");
  return grammar;
}

}  // namespace shardwell::grammar
