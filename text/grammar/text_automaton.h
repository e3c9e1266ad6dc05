// Matches, byte by byte, a text that has both a form and a length, and may be written with escapes.
#ifndef SHARDWELL_TEXT_GRAMMAR_TEXT_AUTOMATON_H_
#define SHARDWELL_TEXT_GRAMMAR_TEXT_AUTOMATON_H_

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/sha256.h"
#include "text/grammar/dfa.h"
#include "text/grammar/regex.h"

namespace shardwell::grammar {

// How the characters of a text are written.
enum class Escapes : uint8_t {
  kNone,          // Each as itself.
  kJson,          // As between JSON's quotes.
  kPythonDouble,  // As between Python's double quotes, with only the escapes that JSON reads alike.
  kPythonSingle,  // The same between single quotes, and with \' too.
};

// A set of texts, and how they are written.
struct TextForm {
  // It must not be null.
  DfaPtr dfa;
  // The bounds on the number of characters. An escape counts as the character that it denotes.
  int min_length = 0;
  int max_length = kUnbounded;
  Escapes escapes = Escapes::kNone;
  // What follows the text starts with one of these, unless the output ends first. This only saves
  // work. By default anything may follow.
  std::vector<std::string> followed_by = {""};

  // Returns a digest of everything but the lengths.
  Digest DigestWithoutLengths() const;
  Digest FullDigest() const;
};

// Runs a DFA and counts characters beside it, so that a length adds no states. Immutable.
class TextAutomaton {
 public:
  struct Position {
    // The state of the DFA, and the number of whole characters.
    int32_t state = 0;
    int32_t count = 0;
    // What has been read of the next character, or zero.
    int32_t partial = 0;

    auto operator<=>(const Position&) const = default;
  };

  // Fails if both the DFA and the least length are very large.
  static absl::StatusOr<TextAutomaton> Make(TextForm form);

  const TextForm& form() const { return form_; }

  // Moves over `byte`. Returns false if it is seen not to fit, which may be seen only by CanFinish.
  bool Move(Position& position, uint8_t byte) const;
  // Returns whether some text of the set starts with what has been read.
  bool CanFinish(const Position& position) const;
  // Returns whether what has been read is a text of the set. Requires CanFinish().
  bool CanEnd(const Position& position) const {
    return position.count >= form_.min_length && HasForm(position);
  }
  // Returns whether what has been read would be a text of the set, were it not for its length.
  bool HasForm(const Position& position) const {
    return position.partial == 0 && form_.dfa->IsAccepting(position.state);
  }

 private:
  explicit TextAutomaton(TextForm form) : form_(std::move(form)) {}

  bool StartCharacter(Position& position, uint8_t byte) const;
  bool ContinueEscape(Position& position, uint8_t byte) const;
  bool ContinueHex(Position& position, uint8_t byte) const;
  bool EndCharacter(Position& position, char32_t c) const;
  // Returns the character for which a backslash and `letter` stand, or zero.
  char32_t Unescape(char letter) const;
  bool CanFinishFrom(int state, int count) const;
  // These return whether a text can go on with one of the characters from `first` to `last`, or
  // with an escape of one of those UTF-16 code units.
  bool AllowsAny(const Position& position, char32_t first, char32_t last) const;
  bool AllowsAnyUnit(const Position& position, char32_t first, char32_t last) const;

  TextForm form_;
  // CanFinishFrom's result for each count below the least length, and each state.
  std::vector<bool> can_finish_early_;
};

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_TEXT_AUTOMATON_H_
