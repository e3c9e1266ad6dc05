// Blanks out a grammar's literals and comments, and then scans what is left.
#include "text/grammar/user_grammar.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/grammar/regex.h"

namespace shardwell::grammar {
namespace {

// What is left of a grammar without its comments, and with nothing inside its literals. Those are
// strings, and character classes or, in Lark, regular expressions and names of tokens.
struct Skeleton {
  std::string text;
  // The first error in a literal.
  absl::Status status;
};

// Returns the byte that ends the literal which `c` starts, or zero if it starts none.
char LiteralEnd(char c, bool is_lark) {
  if (c == '"' || (is_lark && c == '/')) return c;
  if (is_lark) return c == '<' ? '>' : 0;
  return c == '[' ? ']' : 0;
}

// Adds one line to `skeleton`. xgrammar lets a regular expression span lines, but Lark does not.
absl::Status AddLine(std::string_view line, bool is_lark, std::string& skeleton) {
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '#' || (is_lark && line.substr(i).starts_with("//"))) break;
    skeleton += line[i];
    const char end = LiteralEnd(line[i], is_lark);
    if (end == 0) continue;
    const size_t start = ++i;
    while (i < line.size() && line[i] != end) i += line[i] == '\\' && end != '>' ? 2 : 1;
    if (i >= line.size()) return Invalid("a closing ", std::string(1, end), " is missing");
    skeleton += end;
    // xgrammar's own parser of regular expressions has no limits.
    if (end == '/') {
      RETURN_IF_ERROR(Annotate(ParseRegex(line.substr(start, i - start)).status(),
                               "a regular expression is refused"));
    }
  }
  return absl::OkStatus();
}

Skeleton SkeletonOf(std::string_view text, bool is_lark) {
  Skeleton skeleton;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const absl::Status status = AddLine(line, is_lark, skeleton.text);
    skeleton.status.Update(Annotate(status, absl::StrCat("in line ", ++number)));
    skeleton.text += '\n';
  }
  return skeleton;
}

bool HasName(std::string_view skeleton, std::string_view name) {
  std::string names(skeleton);
  std::ranges::replace_if(
      names, [](char c) { return !absl::ascii_isalnum(c) && !absl::StrContains("_-.", c); }, ' ');
  return absl::StrContains(absl::StrCat(" ", names, " "), absl::StrCat(" ", name, " "));
}

absl::Status CheckLimits(std::string_view skeleton) {
  int line = 1;
  int depth = 0;
  // The value of the digits so far, or -1 if they are part of a name.
  int count = 0;
  for (const char c : skeleton) {
    line += c == '\n' ? 1 : 0;
    if (absl::StrContains("([{", c)) ++depth;
    if (absl::StrContains(")]}", c) && depth > 0) --depth;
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
      absl::StrReplaceAll(WithoutByteOrderMark(text), {{"\r\n", "\n"}, {"\r", "\n"}})};
  if (absl::StripAsciiWhitespace(grammar.text).empty()) return Invalid("it is empty");
  grammar.is_lark = !absl::StrContains(SkeletonOf(grammar.text, /*is_lark=*/true).text, "::=");
  const auto [skeleton, status] = SkeletonOf(grammar.text, grammar.is_lark);
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(CheckLimits(skeleton));
  if (!grammar.is_lark && HasName(skeleton, "Regex"))
    return Invalid("`Regex` is not supported in EBNF; write rules, or use Lark's syntax");
  // In EBNF, a string among attributes can look like the end of a class, so the skeleton may lack
  // them.
  const std::string packed =
      absl::StrReplaceAll(grammar.is_lark ? skeleton : grammar.text, {{" ", ""}, {"\t", ""}});
  if (absl::StrContains(packed, grammar.is_lark ? "]:" : "]::="))
    return Invalid("attributes of a rule, such as [max_tokens=10], are not supported");
  if (absl::StrContains(skeleton, "%json"))
    return Invalid("Lark's `%json` is not supported; give the schema as the output format");
  if (absl::StrContainsIgnoreCase(grammar.text, "\\p{"))
    return Invalid(
        "`\\p{...}` is not supported in a grammar; list the ranges, or use a regular expression");
  return grammar;
}

}  // namespace shardwell::grammar
