// Reads a number from left to right, keeping only how it compares with a bound, or its remainder.
#include "text/grammar/number_dfa.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell::grammar {
namespace {

Alphabet NumberAlphabet() {
  std::set<CharSet> sets = {CharSet({{'E', 'E'}, {'e', 'e'}})};
  for (const char c : std::string_view("0123456789+-.")) sets.insert(CharSet::Of(c));
  return Alphabet(sets);
}

bool IsDigit(char32_t c) { return c >= '0' && c <= '9'; }
int Compare(int a, int b) { return (a > b ? 1 : 0) - (a < b ? 1 : 0); }

// Compares the numbers that it reads with one number.
class Comparison {
 public:
  // What was read last.
  enum class Part : uint8_t {
    kSign,
    kZero,
    kWhole,
    kPoint,
    kFraction,
    kE,
    kExponentSign,
    kExponentDigit,
    kEnd
  };

  struct State {
    Part part = Part::kSign;
    bool negative = false;
    bool is_zero = true;
    bool exponent_is_negative = false;
    // As Decimal::exponent. It stops changing once it has passed the bound's.
    int exponent = 0;
    // How the significant digits compare with the bound's, and how many were equal if all were.
    int order = 0;
    int equal_digits = 0;

    auto operator<=>(const State&) const = default;
  };

  explicit Comparison(Decimal bound) : bound_(std::move(bound)) {}

  std::optional<State> Step(State state, char32_t c) const {
    const Part part = state.part;
    if (IsDigit(c)) return StepOverDigit(state, static_cast<int>(c - '0'));
    if (c == '-' && part == Part::kSign && !state.negative) {
      state.negative = true;
    } else if (c == '.' && (part == Part::kZero || part == Part::kWhole)) {
      state.part = Part::kPoint;
    } else if (c == 'E' && (part == Part::kWhole || part == Part::kFraction) &&
               state.exponent == 1) {
      state.part = Part::kE;
      state.order = FinalOrder(state);
      state.equal_digits = static_cast<int>(bound_.digits.size());
    } else if ((c == '+' || c == '-') && part == Part::kE) {
      state.part = Part::kExponentSign;
      state.exponent_is_negative = c == '-';
    } else {
      return std::nullopt;
    }
    return state;
  }

  // Returns -1, 0 or 1 as the number is below, at or above the bound. Returns nullopt if it is
  // incomplete or a negative zero.
  std::optional<int> Result(const State& state) const {
    for (const Part part : {Part::kSign, Part::kPoint, Part::kE, Part::kExponentSign}) {
      if (state.part == part) return std::nullopt;
    }
    if (state.negative && state.is_zero) return std::nullopt;
    const int sign = Sign(state.is_zero, state.negative);
    const int bound_sign = Sign(bound_.digits.empty(), bound_.negative);
    if (sign != bound_sign) return Compare(sign, bound_sign);
    const int by_exponent = Compare(state.exponent, bound_.exponent);
    return sign * (by_exponent != 0 ? by_exponent : FinalOrder(state));
  }

 private:
  static int Sign(bool is_zero, bool negative) {
    if (is_zero) return 0;
    return negative ? -1 : 1;
  }

  int FinalOrder(const State& state) const {
    return state.order == 0 && state.equal_digits < std::ssize(bound_.digits) ? -1 : state.order;
  }

  std::optional<State> StepOverDigit(State state, int digit) const {
    const Part part = state.part;
    if (part == Part::kZero || part == Part::kEnd) return std::nullopt;
    if (part >= Part::kE) {
      const int tens = part == Part::kExponentDigit ? std::abs(state.exponent - 1) : 0;
      state.exponent = 1 + (state.exponent_is_negative ? -1 : 1) * (10 * tens + digit);
      state.part = part == Part::kExponentDigit ? Part::kEnd : Part::kExponentDigit;
      if (state.part == Part::kEnd)
        state.exponent = std::clamp(state.exponent, bound_.exponent - 1, bound_.exponent + 1);
      return state;
    }
    if (part == Part::kSign && digit == 0) {
      state.part = Part::kZero;
      return state;
    }
    state.part = part >= Part::kPoint ? Part::kFraction : Part::kWhole;
    if (state.is_zero && digit == 0) {
      state.exponent = std::max(state.exponent - 1, std::min(bound_.exponent, 0) - 1);
      return state;
    }
    state.is_zero = false;
    if (state.part == Part::kWhole)
      state.exponent = std::min(state.exponent + 1, std::max(bound_.exponent, 1) + 1);
    if (state.order != 0) return state;
    const bool bound_has_more = state.equal_digits < std::ssize(bound_.digits);
    state.order = Compare(digit, bound_has_more ? bound_.digits[state.equal_digits++] - '0' : 0);
    if (state.order != 0) state.equal_digits = 0;
    return state;
  }

  const Decimal bound_;
};

// A reader rounds a number such as 0.99999999999999999 to a double, which may equal an exclusive
// bound. So this replaces such a bound with the next double inside it.
NumberBound AllowForRounding(NumberBound bound) {
  double value = 0;
  if (!bound.is_exclusive || !absl::SimpleAtod(bound.value.ToText(), &value) || value == 0 ||
      std::abs(value) >= 0x1p53)
    return bound;
  bound.value = *Decimal::Of(std::nextafter(value, bound.is_upper ? -INFINITY : INFINITY));
  bound.is_exclusive = false;
  return bound;
}

}  // namespace

std::optional<Decimal> Decimal::Of(const Json& value) {
  if (!value.is_number() && !LongIntegerDigits(value)) return std::nullopt;
  if (value.is_double() && !std::isfinite(value.get_double())) return std::nullopt;
  const std::string dumped = DumpJsonAsParsed(value);
  std::string_view text = dumped;
  Decimal number{.negative = absl::ConsumePrefix(&text, "-")};
  if (const size_t e = text.find_first_of("eE"); e != std::string_view::npos) {
    if (!absl::SimpleAtoi(text.substr(e + 1), &number.exponent)) return std::nullopt;
    text = text.substr(0, e);
  }
  number.exponent += static_cast<int>(std::min(text.find('.'), text.size()));
  number.digits = text;
  std::erase(number.digits, '.');
  const size_t first = number.digits.find_first_not_of('0');
  if (first == std::string::npos) return Decimal();
  number.digits = number.digits.substr(first, number.digits.find_last_not_of('0') + 1 - first);
  number.exponent -= static_cast<int>(first);
  return number;
}

std::string Decimal::ToText() const {
  if (digits.empty()) return "0";
  std::string text = digits;
  if (is_whole()) {
    text.resize(exponent, '0');
  } else if (exponent > 0) {
    text.insert(exponent, ".");
  } else {
    text.insert(0, "0." + std::string(-exponent, '0'));
  }
  return negative ? "-" + text : text;
}

absl::StatusOr<DfaPtr> BoundDfa(NumberBound bound) {
  bound = AllowForRounding(std::move(bound));
  const Comparison comparison(bound.value);
  using State = Comparison::State;
  return Dfa::Explore(
      NumberAlphabet(), State(),
      [&](const State& state, char32_t c) { return comparison.Step(state, c); },
      [&](const State& state) {
        const std::optional<int> order = comparison.Result(state);
        return order == (bound.is_upper ? -1 : 1) || (order == 0 && !bound.is_exclusive);
      });
}

absl::StatusOr<DfaPtr> MultipleDfa(const Decimal& divisor) {
  // The divisor is `modulus` divided by ten to the power of `places`.
  const int places = std::max(static_cast<int>(divisor.digits.size()) - divisor.exponent, 0);
  const Decimal scaled{.digits = divisor.digits, .exponent = divisor.exponent + places};
  int modulus = 0;
  if (!absl::SimpleAtoi(scaled.ToText(), &modulus) || modulus > kMaxDivisor)
    return Invalid("without its decimal point it is above ", kMaxDivisor);
  // The remainder of the digits so far, and how many of them follow the point, or -1 before it.
  using State = std::pair<int, int>;
  const auto step = [&](State state, char32_t c) -> std::optional<State> {
    const auto [remainder, read_places] = state;
    if (c == '-' && state == State(0, -1)) return state;
    if (c == '.' && read_places < 0) return State(remainder, 0);
    if (read_places == places) return c == '0' ? std::optional(state) : std::nullopt;
    if (!IsDigit(c)) return std::nullopt;
    return State((remainder * 10 + (c - '0')) % modulus, read_places < 0 ? -1 : read_places + 1);
  };
  return Dfa::Explore(NumberAlphabet(), State(0, -1), step, [&](State state) {
    for (int place = std::max(state.second, 0); place < places; ++place)
      state.first = state.first * 10 % modulus;
    return state.first == 0;
  });
}

}  // namespace shardwell::grammar
