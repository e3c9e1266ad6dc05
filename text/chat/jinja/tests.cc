// Jinja's built-in tests, which follow `is` in a template. This file is not a unit test.
#include "text/chat/jinja/filters.h"
#include "text/chat/jinja/operators.h"

namespace shardwell::jinja {
namespace {

using Subject = const Value&;

bool IsIterable(Subject subject) {
  return subject.undefined() || subject.text() != nullptr || subject.list() != nullptr ||
         subject.pairs() != nullptr;
}

// Returns whether the case filter `wanted` leaves `subject` unchanged while `other` changes it.
bool IsInCase(Subject subject, std::string_view wanted, std::string_view other) {
  return ApplyFilter(wanted, subject, {}) == subject && ApplyFilter(other, subject, {}) != subject;
}

constexpr std::pair<std::string_view, bool (*)(Subject)> kUnaryTests[] = {
    {"defined", [](Subject subject) { return !subject.undefined(); }},
    {"undefined", [](Subject subject) { return subject.undefined(); }},
    {"none", [](Subject subject) { return subject.none(); }},
    {"string", [](Subject subject) { return subject.text() != nullptr; }},
    {"mapping", [](Subject subject) { return subject.pairs() != nullptr; }},
    {"iterable", IsIterable},
    {"sequence",
     [](Subject subject) {
       return subject.list() != nullptr ? subject.list_kind() != ListKind::kIterator
                                        : IsIterable(subject);
     }},
    {"boolean", [](Subject subject) { return subject.is_bool(); }},
    {"true", [](Subject subject) { return subject.is_bool() && subject.truthy(); }},
    {"false", [](Subject subject) { return subject.is_bool() && !subject.truthy(); }},
    {"number", [](Subject subject) { return subject.is_number(); }},
    {"integer", [](Subject subject) { return subject.is_integral() && !subject.is_bool(); }},
    {"float", [](Subject subject) { return subject.is_float(); }},
    {"callable",
     [](Subject subject) { return subject.function() != nullptr || subject.undefined(); }},
    {"odd", [](Subject subject) { return ApplyOperator(subject, "%", Int{2}) == Int{1}; }},
    {"even", [](Subject subject) { return ApplyOperator(subject, "%", Int{2}) == Int{0}; }},
    {"lower", [](Subject subject) { return IsInCase(subject, "lower", "upper"); }},
    {"upper", [](Subject subject) { return IsInCase(subject, "upper", "lower"); }},
};

// These tests compare the subject with their argument. Each may be named by its word or its
// operator.
constexpr std::pair<std::string_view, std::string_view> kComparisons[] = {
    {"equalto", "=="}, {"eq", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
    {"le", "<="},      {"gt", ">"},  {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};

}  // namespace

bool ApplyTest(std::string_view name, const Value& subject, const Arguments& arguments) {
  for (const auto& [known_name, test] : kUnaryTests) {
    if (known_name == name) return test(subject);
  }
  const Value other = arguments.Get(0);
  for (const auto& [known_name, symbol] : kComparisons) {
    if (known_name == name || symbol == name) return ApplyComparison(subject, symbol, other);
  }
  if (name == "divisibleby") return ApplyOperator(subject, "%", other) == Int{0};
  if (name == "sameas") return subject.is_bool() == other.is_bool() && subject == other;
  Fail("there is no test `", name, "`");
}

}  // namespace shardwell::jinja
