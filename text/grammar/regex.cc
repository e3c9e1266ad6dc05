// A recursive-descent parser for regular expressions.
#include "text/grammar/regex.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/utf8.h"

namespace shardwell::grammar {
namespace {

using Kind = Regex::Kind;

// Returns the characters that `\s` matches.
CharSet Spaces() {
  return CharSet({{'\t', '\r'},
                  {' ', ' '},
                  {0xA0, 0xA0},
                  {0x1680, 0x1680},
                  {0x2000, 0x200A},
                  {0x2028, 0x2029},
                  {0x202F, 0x202F},
                  {0x205F, 0x205F},
                  {0x3000, 0x3000},
                  {0xFEFF, 0xFEFF}});
}

// Returns the number of characters and assertions in `regex` when its repetitions are written out,
// or any number above the limit.
int64_t ExpandedSize(const Regex& regex) {
  int64_t size = 0;
  for (const Regex& part : regex.parts) size += ExpandedSize(part);
  if (regex.kind == Kind::kRepeat) size *= regex.max == kUnbounded ? regex.min + 1 : regex.max;
  return std::clamp<int64_t>(size, 1, kMaxPatternSize + 3);
}

std::optional<char32_t> OnlyMember(const CharSet& set) {
  if (set.ranges().size() != 1 || set.ranges()[0].first != set.ranges()[0].second)
    return std::nullopt;
  return set.ranges()[0].first;
}

// The methods read from the start of `rest_`. After an error they leave it empty.
class Parser {
 public:
  Parser(std::string_view pattern, bool dot_matches_all)
      : rest_(pattern), flags_{.dot_matches_all = dot_matches_all} {}

  absl::StatusOr<Regex> Parse() {
    Regex regex = ReadChoice(/*depth=*/0);
    if (!rest_.empty()) Fail("a `)` has no `(`");
    RETURN_IF_ERROR(status_);
    return regex;
  }

 private:
  struct Flags {
    bool ignore_case = false;
    bool dot_matches_all = false;
  };

  void Fail(std::string_view reason) {
    status_.Update(Invalid(reason));
    rest_ = {};
  }

  bool Accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t ReadCharacter() {
    if (rest_.empty()) {
      Fail("it ends inside an escape, a class or a group");
      return 0;
    }
    const char32_t c = FirstCodePoint(rest_);
    rest_.remove_prefix(CharacterBytes(rest_[0]));
    return c;
  }

  // Consumes the text up to and including `end`, and returns the part before it.
  std::string_view ReadThrough(char end) {
    const size_t at = rest_.find(end);
    if (at != std::string_view::npos)
      return std::exchange(rest_, rest_.substr(at + 1)).substr(0, at);
    Fail(absl::StrCat("a `", std::string(1, end), "` is missing"));
    return {};
  }

  Regex ReadChoice(int depth) {
    if (depth > kMaxGroupDepth)
      Fail(absl::StrCat("its groups are nested deeper than ", kMaxGroupDepth));
    Regex choice{.kind = Kind::kChoice};
    do {
      Regex sequence;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')')
        sequence.parts.push_back(ReadQuantifier(ReadAtom(depth)));
      choice.parts.push_back(std::move(sequence));
    } while (Accept("|"));
    return choice;
  }

  Regex ReadAtom(int depth) {
    if (Accept("(")) return ReadGroup(depth);
    if (Accept("^") || Accept("\\A")) return {.kind = Kind::kStart};
    if (Accept("$") || Accept("\\Z") || Accept("\\z")) return {.kind = Kind::kEnd};
    if (Accept("\\b")) return {.kind = Kind::kWordBoundary};
    if (Accept("\\B")) return {.kind = Kind::kWordBoundary, .negated = true};
    if (Accept("[")) return {.kind = Kind::kCharacter, .characters = ReadClass()};
    if (Accept(".")) {
      const CharSet line_breaks({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
      return {.kind = Kind::kCharacter,
              .characters = flags_.dot_matches_all ? CharSet::All() : line_breaks.Complement()};
    }
    if (Regex repeat; Accept("*") || Accept("+") || Accept("?") || ReadCounts(repeat))
      Fail("a quantifier has nothing to repeat");
    return {.kind = Kind::kCharacter, .characters = WithCases(ReadMember())};
  }

  Regex ReadGroup(int depth) {
    const Flags outer = flags_;
    const bool negated = Accept("?!");
    const bool is_lookahead = negated || Accept("?=");
    if (!is_lookahead) {
      if (Accept("?<=") || Accept("?<!")) Fail("it has a look-behind");
      if (Accept("?<") || Accept("?P<")) {
        ReadThrough('>');
      } else if (Accept("?")) {
        ReadFlags();
        // Such flags hold to the end of the enclosing group.
        if (Accept(")")) return {};
        if (!Accept(":")) Fail("it has a kind of group or a flag that is not supported");
      }
    }
    Regex body = ReadChoice(depth + 1);
    if (!Accept(")")) Fail("a `)` is missing");
    flags_ = outer;
    if (!is_lookahead) return body;
    Regex lookahead{.kind = Kind::kLookahead, .negated = negated};
    lookahead.parts.push_back(std::move(body));
    return lookahead;
  }

  void ReadFlags() {
    for (bool on = true;;) {
      if (Accept("i")) {
        flags_.ignore_case = on;
      } else if (Accept("s")) {
        flags_.dot_matches_all = on;
      } else if (Accept("-")) {
        on = false;
      } else {
        return;
      }
    }
  }

  Regex ReadQuantifier(Regex atom) {
    Regex repeat{.kind = Kind::kRepeat, .max = kUnbounded};
    if (Accept("+")) {
      repeat.min = 1;
    } else if (Accept("?")) {
      repeat.max = 1;
    } else if (!Accept("*") && !ReadCounts(repeat)) {
      return atom;
    }
    // Whether a repetition is lazy does not change which texts match.
    Accept("?");
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  // Reads {n}, {n,}, {,m} or {n,m} if one comes next. Any other brace stands for itself.
  bool ReadCounts(Regex& repeat) {
    const std::string_view before = rest_;
    if (!Accept("{")) return false;
    const std::optional<int> min = ReadCount();
    const std::optional<int> max = Accept(",") ? ReadCount() : min;
    if ((!min && !max) || !Accept("}")) {
      rest_ = before;
      return false;
    }
    repeat.min = min.value_or(0);
    repeat.max = max.value_or(kUnbounded);
    if (repeat.min > repeat.max) Fail("the counts of a repetition are out of order");
    return true;
  }

  std::optional<int> ReadCount() {
    std::optional<int> count;
    for (; !rest_.empty() && absl::ascii_isdigit(rest_[0]); rest_.remove_prefix(1))
      count = std::min(count.value_or(0) * 10 + (rest_[0] - '0'), 10 * kMaxPatternSize);
    return count;
  }

  CharSet ReadClass() {
    const bool negated = Accept("^");
    std::vector<CharSet::Range> ranges;
    while (status_.ok() && ((ranges.empty() && StartsWithMemberBracket()) || !Accept("]"))) {
      if (StartsWithPosixClass())
        Fail("it has a POSIX class such as [:alpha:], which ECMA-262 lacks");
      const CharSet first = ReadMember();
      ranges.insert(ranges.end(), first.ranges().begin(), first.ranges().end());
      if (!OnlyMember(first) || rest_.starts_with("-]") || !Accept("-")) continue;
      const CharSet last = ReadMember();
      ranges.insert(ranges.end(), last.ranges().begin(), last.ranges().end());
      if (!OnlyMember(last)) {
        ranges.emplace_back('-', '-');
      } else if (OnlyMember(last) < OnlyMember(first)) {
        Fail("a range of characters is out of order");
      } else {
        ranges.emplace_back(*OnlyMember(first), *OnlyMember(last));
      }
    }
    const CharSet set = WithCases(CharSet(std::move(ranges)));
    return negated ? set.Complement() : set;
  }

  // Other dialects read a `]` at the start of a class as a member, as in [^]]. In ECMA-262 it ends
  // the class, but the next `]` is then an error, or ends a class that nothing matches.
  bool StartsWithMemberBracket() const {
    if (!rest_.starts_with(']')) return false;
    for (size_t i = 1; i < rest_.size(); i += rest_[i] == '\\' ? 2 : 1) {
      if (rest_[i] == ']') return true;
      if (rest_[i] == '[') return rest_.substr(i).starts_with("[]");
    }
    return false;
  }

  bool StartsWithPosixClass() const {
    if (!rest_.starts_with("[:")) return false;
    const size_t end = rest_.find_first_not_of("abcdefghijklmnopqrstuvwxyz", 2);
    return end != std::string_view::npos && end > 2 && rest_.substr(end).starts_with(":]");
  }

  CharSet WithCases(const CharSet& set) const {
    return flags_.ignore_case ? set.InBothCases() : set;
  }

  // Reads a character or an escape.
  CharSet ReadMember() {
    if (!Accept("\\")) return CharSet::Of(ReadCharacter());
    const char32_t c = ReadCharacter();
    if (c >= 0x80 || !absl::ascii_isalnum(c)) return CharSet::Of(c);
    const std::optional<CharSet> set = ReadClassEscape(absl::ascii_tolower(c));
    if (set) return absl::ascii_isupper(c) ? set->Complement() : *set;
    return CharSet::Of(ReadCharacterEscape(static_cast<char>(c)));
  }

  std::optional<CharSet> ReadClassEscape(char letter) {
    if (letter == 'd') return CharSet({CharSet::Range('0', '9')});
    if (letter == 'w') return CharSet::Word();
    if (letter == 's') return Spaces();
    if (letter != 'p') return std::nullopt;
    std::string name;
    if (Accept("{")) {
      name = ReadThrough('}');
    } else {
      AppendUtf8(ReadCharacter(), name);
    }
    const std::optional<CharSet> set = CharSet::WithProperty(name);
    if (!set) Fail(absl::StrCat("Unicode has no property ", ToValidUtf8(name.substr(0, 64))));
    return set.value_or(CharSet());
  }

  char32_t ReadCharacterEscape(char letter) {
    constexpr std::string_view kLetters = "0btnvfr";
    constexpr char32_t kValues[] = {0, '\b', '\t', '\n', '\v', '\f', '\r'};
    const bool is_octal = letter == '0' && !rest_.empty() && absl::ascii_isdigit(rest_[0]);
    if (const size_t i = kLetters.find(letter); i != std::string_view::npos && !is_octal)
      return kValues[i];
    if (letter == 'c') return ReadCharacter() % 32;
    if ((letter == 'x' || letter == 'u') && Accept("{")) return HexValue(ReadThrough('}'));
    if (letter == 'x') return ReadHex(2);
    if (letter == 'U') return ReadHex(8);
    if (letter == 'u') {
      const char32_t unit = ReadHex(4);
      if (unit < kFirstSurrogate || unit >= kFirstLowSurrogate) return unit;
      const std::string_view before = rest_;
      const char32_t low = !rest_.starts_with("\\u{") && Accept("\\u") ? ReadHex(4) : 0;
      if (low >= kFirstLowSurrogate && low <= kLastSurrogate) return JoinSurrogates(unit, low);
      if (status_.ok()) rest_ = before;
      return unit;
    }
    const bool refers_back = letter == 'k' || (absl::ascii_isdigit(letter) && !is_octal);
    Fail(refers_back ? std::string("it has a back-reference")
                     : absl::StrCat("the escape \\", std::string(1, letter), " is not supported"));
    return 0;
  }

  char32_t ReadHex(size_t digits) {
    if (rest_.size() < digits) return HexValue("");
    return HexValue(std::exchange(rest_, rest_.substr(digits)).substr(0, digits));
  }

  char32_t HexValue(std::string_view digits) {
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, 16);
    if (error == std::errc() && end == digits.end() && value <= kLastCodePoint) return value;
    Fail("an escape does not give a character's number in hexadecimal");
    return 0;
  }

  std::string_view rest_;
  Flags flags_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Regex> ParseRegex(std::string_view pattern, bool dot_matches_all) {
  if (!IsValidUtf8(pattern)) return Invalid("it is not valid UTF-8");
  if (pattern.size() <= kMaxPatternSize) {
    ASSIGN_OR_RETURN(Regex regex, Parser(pattern, dot_matches_all).Parse());
    // The anchors of ^.{1,10000}$ do not count.
    if (ExpandedSize(regex) <= kMaxPatternSize + 2) return regex;
  }
  return Invalid("with its repetitions written out, it is longer than ", kMaxPatternSize,
                 " characters");
}

}  // namespace shardwell::grammar
