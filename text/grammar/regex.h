// Parses regular expressions in ECMA-262's syntax, which is that of a JSON schema's `pattern`.
#ifndef SHARDWELL_TEXT_GRAMMAR_REGEX_H_
#define SHARDWELL_TEXT_GRAMMAR_REGEX_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/grammar/char_set.h"

namespace shardwell::grammar {

// The most characters that a pattern may have when each counted repetition is written out.
inline constexpr int kMaxPatternSize = 10'000;
// The deepest that groups may nest in a pattern or a grammar.
inline constexpr int kMaxGroupDepth = 64;

// The upper bound of a repetition, a length or a count that has none.
inline constexpr int kUnbounded = INT32_MAX;

// A node of a regular expression's syntax tree.
struct Regex {
  enum class Kind : uint8_t {
    kCharacter,     // One of `characters`.
    kSequence,      // All of `parts`.
    kChoice,        // One of `parts`.
    kRepeat,        // The only part, `min` to `max` times.
    kStart,         // ^
    kEnd,           // $
    kLookahead,     // (?=part), or (?!part) if `negated`.
    kWordBoundary,  // \b, or \B if `negated`.
  };

  Kind kind = Kind::kSequence;
  CharSet characters;
  std::vector<Regex> parts;
  int min = 0;
  int max = 0;
  bool negated = false;
};

// Parses `pattern` as ECMA-262 does with the flag `u`. It also reads what other dialects add
// without changing that: `(?i)`, `(?s)`, `(?P<name>`, `\A`, `\Z`, `\x{H}`, `{,n}`, `[^]]`, and a
// backslash before any punctuation. Back-references and look-behinds are errors. `.` matches a line
// break only if `dot_matches_all` is set.
absl::StatusOr<Regex> ParseRegex(std::string_view pattern, bool dot_matches_all = false);

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_REGEX_H_
