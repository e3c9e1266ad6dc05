// Sets of Unicode characters, such as the character classes of a regular expression.
#ifndef SHARDWELL_TEXT_GRAMMAR_CHAR_SET_H_
#define SHARDWELL_TEXT_GRAMMAR_CHAR_SET_H_

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shardwell::grammar {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;
// The surrogates are code points that are no characters. UTF-16 writes one from each half for a
// character above U+FFFF.
inline constexpr char32_t kFirstSurrogate = 0xD800;
inline constexpr char32_t kFirstLowSurrogate = 0xDC00;
inline constexpr char32_t kLastSurrogate = 0xDFFF;

constexpr char32_t JoinSurrogates(char32_t high, char32_t low) {
  return 0x10000 + ((high - kFirstSurrogate) << 10) + (low - kFirstLowSurrogate);
}

// Returns the code points of `text`, which must be valid UTF-8.
std::u32string CodePointsOf(std::string_view text);

// An immutable set of code points.
class CharSet {
 public:
  // The first and the last code point of a run.
  using Range = std::pair<char32_t, char32_t>;

  CharSet() = default;
  // The ranges may overlap, and come in any order.
  explicit CharSet(std::vector<Range> ranges);

  static CharSet Of(char32_t c) { return CharSet({Range(c, c)}); }
  static CharSet All() { return CharSet({Range(0, kLastCodePoint)}); }
  // Returns the characters that `\w` matches.
  static CharSet Word();
  // Returns the characters that `\p{name}` matches, or nullopt if Unicode has no such property.
  static std::optional<CharSet> WithProperty(std::string_view name);

  CharSet Complement() const;
  // Returns the set with the upper and the lower case of each of its letters.
  CharSet InBothCases() const;
  bool Contains(char32_t c) const;
  // The ranges are in order, and do not touch.
  const std::vector<Range>& ranges() const { return ranges_; }

  auto operator<=>(const CharSet&) const = default;

 private:
  std::vector<Range> ranges_;
};

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_CHAR_SET_H_
