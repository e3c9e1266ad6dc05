// Decodes UTF-8 and escapes as their bytes arrive. The start of a character stands for a range of
// characters, and is allowed if one of them is, so that no output can reach a dead end.
#include "text/grammar/text_automaton.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/utf8.h"
#include "text/grammar/work_meter.h"

namespace shardwell::grammar {
namespace {

// The most steps that Make may take, which is a fraction of a second.
constexpr int64_t kMaxSteps = 100'000'000;

// The letters that may follow a backslash, other than `u`, and the characters for which they stand.
constexpr std::string_view kEscapeLetters = "\"\\bfnrt/'";
constexpr std::string_view kEscapedCharacters = "\"\\\b\f\n\r\t/'";
// Of ASCII's printable characters, only those that some writers of JSON escape may be written with
// \u. A backslash is thus refused at once where only letters and digits may come.
constexpr std::string_view kPrintableWithHexEscape = "\"&'<=>\\";

// The start of a character, as it is packed into Position::partial.
struct Partial {
  enum Kind : uint8_t {
    kNothing,
    kUtf8,          // `left` more bytes must follow.
    kBackslash,     //
    kHex,           // `left` more digits must follow \u.
    kBetweenUnits,  // A high surrogate has been read, and `left` bytes of \u must follow.
    kLowHex,        // `left` more digits of the low surrogate must follow.
  };

  static Partial Unpack(int32_t packed) {
    return {static_cast<Kind>(packed & 7), (packed >> 3) & 7, static_cast<char32_t>(packed >> 6)};
  }
  int32_t Pack() const { return static_cast<int32_t>(kind | left << 3 | first << 6); }

  Kind kind;
  int left = 0;
  // The lowest code point, or for kHex code unit, that can start in this way.
  char32_t first = 0;
};

// The lowest code point that UTF-8 may write with one, two or three continuation bytes.
constexpr char32_t kLowestWithContinuations[] = {0, 0x80, 0x800, 0x10000};

}  // namespace

Digest TextForm::DigestWithoutLengths() const {
  Sha256 hash;
  hash.Update(dfa->digest().data(), dfa->digest().size()).Update(&escapes, sizeof(escapes));
  for (const std::string& text : followed_by) hash.Field("followed by", text);
  return hash.Finish();
}

Digest TextForm::FullDigest() const {
  const Digest rest = DigestWithoutLengths();
  return Sha256()
      .Update(rest.data(), rest.size())
      .Update(absl::StrCat(min_length, ",", max_length))
      .Finish();
}

absl::StatusOr<TextAutomaton> TextAutomaton::Make(TextForm form) {
  const int num_states = form.dfa->size();
  const int num_classes = form.dfa->alphabet().size();
  if (int64_t{form.min_length} * num_states * num_classes > kMaxSteps) return Dfa::TooLarge();
  TextAutomaton automaton(std::move(form));
  const Dfa& dfa = *automaton.form_.dfa;
  automaton.can_finish_early_.resize(automaton.form_.min_length * num_states);
  for (int count = num_states > 0 ? automaton.form_.min_length : 0; count-- > 0;) {
    for (int state = 0; state < num_states; ++state) {
      CountWork();
      bool can_finish = false;
      for (int char_class = 0; !can_finish && char_class < num_classes; ++char_class)
        can_finish = automaton.CanFinishFrom(dfa.NextByClass(state, char_class), count + 1);
      automaton.can_finish_early_[count * num_states + state] = can_finish;
    }
  }
  return automaton;
}

bool TextAutomaton::Move(Position& position, uint8_t byte) const {
  if (position.partial == 0) return StartCharacter(position, byte);
  Partial partial = Partial::Unpack(position.partial);
  if (partial.kind != Partial::kUtf8) return ContinueEscape(position, byte);
  if (!IsContinuationByte(static_cast<char>(byte))) return false;
  const char32_t lowest = kLowestWithContinuations[partial.left--];
  partial.first |= static_cast<char32_t>(byte & 0x3F) << (6 * partial.left);
  if (partial.first < lowest) return false;
  if (partial.left == 0) return EndCharacter(position, partial.first);
  position.partial = partial.Pack();
  return true;
}

bool TextAutomaton::StartCharacter(Position& position, uint8_t byte) const {
  if (byte >= 0x80) {
    if (byte < 0xC2 || byte > 0xF4) return false;
    const int left = static_cast<int>(CharacterBytes(static_cast<char>(byte))) - 1;
    const auto bits = static_cast<char32_t>(byte & (0x3F >> left));
    position.partial = Partial{Partial::kUtf8, left, bits << (6 * left)}.Pack();
    return true;
  }
  if (form_.escapes == Escapes::kNone) return EndCharacter(position, byte);
  if (byte == '\\') {
    position.partial = Partial{Partial::kBackslash}.Pack();
    return true;
  }
  const uint8_t quote = form_.escapes == Escapes::kPythonSingle ? '\'' : '"';
  return byte >= ' ' && byte != quote && EndCharacter(position, byte);
}

bool TextAutomaton::ContinueEscape(Position& position, uint8_t byte) const {
  Partial partial = Partial::Unpack(position.partial);
  if (partial.kind == Partial::kBackslash && byte != 'u') {
    const char32_t c = Unescape(static_cast<char>(byte));
    return c != 0 && EndCharacter(position, c);
  }
  if (partial.kind == Partial::kBackslash) {
    partial = {Partial::kHex, 4};
  } else if (partial.kind == Partial::kBetweenUnits) {
    const uint8_t expected = partial.left == 2 ? '\\' : 'u';
    if (byte != expected) return false;
    if (--partial.left == 0) partial = {Partial::kLowHex, 4, partial.first};
  } else {
    return ContinueHex(position, byte);
  }
  position.partial = partial.Pack();
  return true;
}

bool TextAutomaton::ContinueHex(Position& position, uint8_t byte) const {
  if (!absl::ascii_isxdigit(byte)) return false;
  char32_t digit = absl::ascii_isdigit(byte) ? byte - '0' : absl::ascii_tolower(byte) - 'a' + 10;
  Partial partial = Partial::Unpack(position.partial);
  // A low surrogate starts with DC, DD, DE or DF, and only its last ten bits count.
  if (partial.kind == Partial::kLowHex && partial.left >= 3) {
    if (partial.left == 4 ? digit != 0xD : digit < 0xC) return false;
    digit = partial.left == 4 ? 0 : digit - 0xC;
  }
  partial.first += digit << (4 * --partial.left);
  if (partial.left == 0) {
    if (partial.kind == Partial::kLowHex) return EndCharacter(position, partial.first);
    if (partial.first < kFirstSurrogate || partial.first >= kFirstLowSurrogate) {
      const bool is_printable = partial.first >= ' ' && partial.first <= '~';
      if (is_printable &&
          kPrintableWithHexEscape.find(static_cast<char>(partial.first)) == std::string_view::npos)
        return false;
      return EndCharacter(position, partial.first);
    }
    if (form_.escapes != Escapes::kJson) return false;
    partial = {Partial::kBetweenUnits, 2, JoinSurrogates(partial.first, kFirstLowSurrogate)};
  }
  position.partial = partial.Pack();
  return true;
}

bool TextAutomaton::EndCharacter(Position& position, char32_t c) const {
  position = {form_.dfa->Next(position.state, c), position.count + 1};
  return position.state != Dfa::kDead;
}

char32_t TextAutomaton::Unescape(char letter) const {
  const size_t index = kEscapeLetters.find(letter);
  if (index == std::string_view::npos || (letter == '/' && form_.escapes != Escapes::kJson) ||
      (letter == '\'' && form_.escapes != Escapes::kPythonSingle))
    return 0;
  return kEscapedCharacters[index];
}

bool TextAutomaton::CanFinish(const Position& position) const {
  const Partial partial = Partial::Unpack(position.partial);
  const char32_t first = partial.first;
  switch (partial.kind) {
    case Partial::kNothing:
      return !form_.dfa->empty() && CanFinishFrom(position.state, position.count);
    case Partial::kUtf8:
      return AllowsAny(position, std::max(first, kLowestWithContinuations[partial.left]),
                       first + (1 << 6 * partial.left) - 1);
    case Partial::kBackslash:
      return AllowsAnyUnit(position, 0, 0xFFFF) ||
             (Unescape('/') != 0 && AllowsAny(position, '/', '/'));
    case Partial::kHex:
      return AllowsAnyUnit(position, first, first + (1 << 4 * partial.left) - 1);
    case Partial::kBetweenUnits:
      return AllowsAny(position, first, first + 0x3FF);
    case Partial::kLowHex:
      return AllowsAny(position, first, first + std::min((1 << 4 * partial.left) - 1, 0x3FF));
  }
  return false;
}

bool TextAutomaton::CanFinishFrom(int state, int count) const {
  if (state == Dfa::kDead) return false;
  if (count < form_.min_length) return can_finish_early_[count * form_.dfa->size() + state];
  return form_.dfa->DistanceToEnd(state) <= form_.max_length - count;
}

bool TextAutomaton::AllowsAny(const Position& position, char32_t first, char32_t last) const {
  if (first > last) return false;
  return std::ranges::any_of(form_.dfa->alphabet().ClassesIn(first, last), [&](int char_class) {
    return CanFinishFrom(form_.dfa->NextByClass(position.state, char_class), position.count + 1);
  });
}

bool TextAutomaton::AllowsAnyUnit(const Position& position, char32_t first, char32_t last) const {
  const auto allows_within = [&](char32_t low, char32_t high) {
    return AllowsAny(position, std::max(first, low), std::min(last, high));
  };
  if (allows_within(0, ' ' - 1) || allows_within('~' + 1, 0xFFFF) ||
      std::ranges::any_of(kPrintableWithHexEscape, [&](char c) { return allows_within(c, c); }))
    return true;
  const char32_t first_high = std::max(first, kFirstSurrogate);
  const char32_t last_high = std::min<char32_t>(last, kFirstLowSurrogate - 1);
  return form_.escapes == Escapes::kJson && first_high <= last_high &&
         AllowsAny(position, JoinSurrogates(first_high, kFirstLowSurrogate),
                   JoinSurrogates(last_high, kLastSurrogate));
}

}  // namespace shardwell::grammar
