// Automata for the spellings of the numbers that lie beyond a bound, or are multiples of a number.
#ifndef SHARDWELL_TEXT_GRAMMAR_NUMBER_DFA_H_
#define SHARDWELL_TEXT_GRAMMAR_NUMBER_DFA_H_

#include <compare>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"
#include "text/grammar/dfa.h"

namespace shardwell::grammar {

// A number of any size, whose magnitude is 0.DIGITS times ten to the power of `exponent`.
struct Decimal {
  // Returns nullopt unless `value` is a finite number, or a long integer that ParseJson kept.
  static std::optional<Decimal> Of(const Json& value);

  // Returns the number's shortest spelling without an exponent.
  std::string ToText() const;
  bool is_whole() const { return exponent >= std::ssize(digits); }
  // This order serves only to make the number a key.
  auto operator<=>(const Decimal&) const = default;

  bool negative = false;
  // They neither start nor end with a zero, so the number zero has none.
  std::string digits;
  int exponent = 0;
};

// One end of a range of numbers.
struct NumberBound {
  Decimal value;
  bool is_upper = false;
  bool is_exclusive = false;

  auto operator<=>(const NumberBound&) const = default;
};

// Returns the automaton for the JSON numbers within `bound`. Of those with an exponent, it accepts
// only such as 1.5e-07, with one digit before the point and at most two in the exponent.
absl::StatusOr<DfaPtr> BoundDfa(NumberBound bound);

// Returns an automaton that, of the JSON numbers without an exponent, accepts the multiples of
// `divisor`. It fails if the divisor's digits, read as an integer, are above kMaxDivisor.
inline constexpr int kMaxDivisor = 10'000;
absl::StatusOr<DfaPtr> MultipleDfa(const Decimal& divisor);

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_NUMBER_DFA_H_
