// The tests that follow `is`.
#include "text/chat/jinja/filters.h"
#include "text/chat/jinja/operators.h"

namespace shardwell::jinja {
namespace {

using Subject = const Value&;

bool IsIterable(Subject v) {
  return v.undefined() || v.text() != nullptr || v.list() != nullptr || v.pairs() != nullptr;
}

bool IsInCase(Subject v, std::string_view own, std::string_view other) {
  return ApplyFilter(own, v, {}) == v && ApplyFilter(other, v, {}) != v;
}

constexpr std::pair<std::string_view, bool (*)(Subject)> kProperties[] = {
    {"defined", [](Subject v) { return !v.undefined(); }},
    {"undefined", [](Subject v) { return v.undefined(); }},
    {"none", [](Subject v) { return v.none(); }},
    {"string", [](Subject v) { return v.text() != nullptr; }},
    {"mapping", [](Subject v) { return v.pairs() != nullptr; }},
    {"iterable", IsIterable},
    {"sequence",
     [](Subject v) {
       return v.list() != nullptr ? v.list_kind() != ListKind::kIterator : IsIterable(v);
     }},
    {"boolean", [](Subject v) { return v.is_bool(); }},
    {"true", [](Subject v) { return v.is_bool() && v.truth(); }},
    {"false", [](Subject v) { return v.is_bool() && !v.truth(); }},
    {"number", [](Subject v) { return v.is_number(); }},
    {"integer", [](Subject v) { return v.is_integral() && !v.is_bool(); }},
    {"float", [](Subject v) { return v.is_float(); }},
    {"callable", [](Subject v) { return v.function() != nullptr || v.undefined(); }},
    {"odd", [](Subject v) { return Operate(v, "%", Int{2}) == Int{1}; }},
    {"even", [](Subject v) { return Operate(v, "%", Int{2}) == Int{0}; }},
    {"lower", [](Subject v) { return IsInCase(v, "lower", "upper"); }},
    {"upper", [](Subject v) { return IsInCase(v, "upper", "lower"); }},
};

constexpr std::pair<std::string_view, std::string_view> kComparisons[] = {
    {"equalto", "=="}, {"eq", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
    {"le", "<="},      {"gt", ">"},  {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};

}  // namespace

bool ApplyTest(std::string_view name, const Value& subject, const Arguments& arguments) {
  for (const auto& [own, test] : kProperties) {
    if (own == name) return test(subject);
  }
  const Value other = arguments.Get(0);
  for (const auto& [own, symbol] : kComparisons) {
    if (own == name || symbol == name) return Holds(subject, symbol, other);
  }
  if (name == "divisibleby") return Operate(subject, "%", other) == Int{0};
  if (name == "sameas") return subject.is_bool() == other.is_bool() && subject == other;
  Fail("there is no test `", name, "`");
}

}  // namespace shardwell::jinja
