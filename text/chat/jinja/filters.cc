#include "text/chat/jinja/filters.h"

#include <algorithm>
#include <cmath>

#include "absl/numeric/int128.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "text/chat/jinja/from_json.h"
#include "text/chat/jinja/operators.h"
#include "text/chat/jinja/print.h"
#include "text/chat/jinja/strings.h"

namespace shardwell::jinja {
namespace {

using Subject = const Value&;
using Args = const Arguments&;

Value Method(std::string_view name, Subject subject, Args arguments = {}) {
  return FindStringMethod(name)(Str(subject), arguments);
}

List ListOf(Subject subject) {
  List items = *subject.Items().list();
  Spend(items.size());
  return items;
}

// Follows a path like "function.name"; none is the item itself.
Value Lookup(Value item, const Value& path) {
  if (path.none()) return item;
  if (path.text() == nullptr) return Item(item, path);
  for (const std::string_view part : absl::StrSplit(*path.text(), '.')) {
    Spend();
    int index = 0;
    item =
        Item(item, absl::SimpleAtoi(part, &index) ? Value(Int{index}) : Value(std::string(part)));
  }
  return item;
}

Arguments From(Args arguments, size_t first) {
  const List& all = arguments.positional;
  return {{all.begin() + static_cast<int>(std::min(first, all.size())), all.end()},
          arguments.named};
}

// Each item after the key that it is ordered by.
Pairs Keyed(Subject items, const Value& case_sensitive, const Value& path) {
  Pairs keyed;
  for (const Value& item : ListOf(items)) {
    const Value key = Lookup(item, path);
    keyed.emplace_back(
        key.text() != nullptr && !case_sensitive.truth() ? Method("lower", key) : key, item);
  }
  return keyed;
}

List Sorted(Pairs keyed, bool reverse) {
  std::ranges::stable_sort(keyed, [reverse](const auto& a, const auto& b) {
    return Holds(a.first, reverse ? ">" : "<", b.first);
  });
  List out;
  for (auto& [key, item] : keyed) out.push_back(std::move(item));
  return out;
}

Value Sort(Subject v, Args a) {
  return Sorted(Keyed(v, a.Get(1, "case_sensitive"), a.Get(2, "attribute", nullptr)),
                a.Get(0, "reverse").truth());
}

Value DictSort(Subject v, Args a) {
  const Int by = a.Get(1, "by") == "value" ? 1 : 0;
  return Sorted(Keyed(PairsOf(v), a.Get(0, "case_sensitive"), by), a.Get(2, "reverse").truth());
}

template <bool kMost>
Value Extreme(Subject v, Args a) {
  const List sorted =
      Sorted(Keyed(v, a.Get(0, "case_sensitive"), a.Get(1, "attribute", nullptr)), kMost);
  return sorted.empty() ? Value() : sorted[0];
}

Value Unique(Subject v, Args a) {
  List keys;
  List out;
  for (const auto& [key, item] :
       Keyed(v, a.Get(0, "case_sensitive"), a.Get(1, "attribute", nullptr))) {
    if (std::ranges::find(keys, key) != keys.end()) continue;
    keys.push_back(key);
    out.push_back(item);
  }
  return {std::move(out), ListKind::kIterator};
}

template <bool kKeeps, bool kByAttribute>
Value Select(Subject v, Args a) {
  const Value test = a.Get(kByAttribute ? 1 : 0);
  const Arguments rest = From(a, kByAttribute ? 2 : 1);
  List out;
  for (const Value& item : v.truth() ? ListOf(v) : List()) {
    const Value tested = kByAttribute ? Lookup(item, a.Get(0)) : item;
    if ((test.undefined() ? tested.truth() : ApplyTest(test.AsText(), tested, rest)) == kKeeps)
      out.push_back(item);
  }
  return {std::move(out), ListKind::kIterator};
}

Value Map(Subject v, Args a) {
  // It may be told to map `map`.
  thread_local int depth = 0;
  const Level level(depth, kMaxDepth);
  const Arguments rest = From(a, 1);
  const Value fallback = a.Get(1, "default", nullptr);
  List out = v.truth() ? ListOf(v) : List();
  for (Value& item : out) {
    item = a.positional.empty() ? Lookup(item, a.Get(0, "attribute"))
                                : ApplyFilter(a.Get(0).AsText(), item, rest);
    if (a.positional.empty() && item.undefined() && !fallback.none()) item = fallback;
  }
  return {std::move(out), ListKind::kIterator};
}

Value Join(Subject v, Args a) {
  List parts = ListOf(v);
  for (Value& part : parts) part = Str(Lookup(part, a.Get(1, "attribute", nullptr)));
  return Method("join", a.Get(0, "d"), {{std::move(parts)}});
}

Value Sum(Subject v, Args a) {
  Value sum = a.Get(1, "start", Int{0});
  for (const Value& item : ListOf(v))
    sum = Operate(sum, "+", Lookup(item, a.Get(0, "attribute", nullptr)));
  return sum;
}

Value Reverse(Subject v, Args /*arguments*/) {
  if (v.text() != nullptr) return Slice(v, nullptr, nullptr, Int{-1});
  List items = ListOf(v);
  std::ranges::reverse(items);
  return {std::move(items), ListKind::kIterator};
}

Value Float(Subject v, Args a) {
  if (v.is_number() || v.undefined()) return v.AsFloat();
  double number = 0;
  return v.text() != nullptr && absl::SimpleAtod(Str(v), &number) ? number
                                                                  : a.Get(0, "default", 0.0);
}

Value Integer(Subject v, Args a) {
  if (v.is_integral()) return v.AsInt();
  if (absl::int128 whole; v.text() != nullptr && absl::SimpleAtoi(Str(v), &whole))
    return static_cast<Int>(whole);
  const Value number = Float(v, {{nullptr}});
  if (number.none() || !(std::abs(number.AsFloat()) < 0x1p120)) return a.Get(0, "default", Int{0});
  return static_cast<Int>(number.AsFloat());
}

Value Round(Subject v, Args a) {
  const auto digits =
      static_cast<int>(std::clamp<Int>(a.Get(0, "precision", Int{0}).AsInt(), 0, 20));
  const Value method = a.Get(1, "method", "common");
  if (method == "common")
    return v.is_integral() ? v : Float(absl::StrFormat("%.*f", digits, v.AsFloat()), {});
  const double scale = std::pow(10, digits);
  return (method == "ceil" ? std::ceil(v.AsFloat() * scale) : std::floor(v.AsFloat() * scale)) /
         scale;
}

std::string Indentation(const Value& width) {
  return Str(width.text() != nullptr ? width : Operate(" ", "*", width));
}

Value Indent(Subject v, Args a) {
  const std::string indentation = Indentation(a.Get(0, "width", Int{4}));
  const Value lines = Method("splitlines", v.AsText() + "\n");
  std::string out = a.Get(1, "first").truth() ? indentation : "";
  for (const Value& line : *lines.list()) {
    if (&line != lines.list()->data())
      Append(line.truth() || a.Get(2, "blank").truth() ? "\n" + indentation : "\n", out);
    Append(line.AsText(), out);
  }
  return {std::move(out), v.safe()};
}

// Unlike the method, it begins a word only after a space, a hyphen or an opening bracket.
Value Title(Subject v, Args /*arguments*/) {
  std::string out;
  bool begins = true;
  for (const Value& character : ListOf(Str(v))) {
    Append(Method(begins ? "upper" : "lower", character).AsText(), out);
    begins = StripLeft(StripLeft(character.AsText(), "-({[<")).empty();
  }
  return out;
}

// transformers' own, which does not escape HTML.
Value ToJsonFilter(Subject v, Args a) {
  JsonStyle style{.ensure_ascii = a.Get(0, "ensure_ascii").truth(),
                  .sort_keys = a.Get(3, "sort_keys").truth()};
  if (const Value indent = a.Get(1, "indent", nullptr); !indent.none()) {
    style.indent = Indentation(indent);
    style.item_separator = ",";
  }
  if (const Value separators = a.Get(2, "separators", nullptr); !separators.none()) {
    style.item_separator = Item(separators, Int{0}).AsText();
    style.key_separator = Item(separators, Int{1}).AsText();
  }
  return ToJson(v, style);
}

Value FromJsonFilter(Subject v, Args /*arguments*/) {
  Spend(v.AsText().size() / 4);
  absl::StatusOr<Value> value = FromJson(v.AsText());
  if (!value.ok()) Fail(value.status().message());
  return *std::move(value);
}

Value Default(Subject v, Args a) {
  return v.undefined() || (a.Get(1, "boolean").truth() && !v.truth())
             ? a.Get(0, "default_value", "")
             : v;
}

Value Escape(Subject v, Args /*arguments*/) {
  return v.safe() ? v : Value(EscapeHtml(Str(v)), /*safe=*/true);
}
Value Count(Subject v, Args /*arguments*/) { return Int{Length(v)}; }

constexpr std::pair<std::string_view, Value (*)(Subject, Args)> kFilters[] = {
    {"trim", [](Subject v, Args a) { return Method("strip", v, a); }},
    {"length", Count},
    {"count", Count},
    {"tojson", ToJsonFilter},
    {"from_json", FromJsonFilter},
    {"default", Default},
    {"d", Default},
    {"string", [](Subject v, Args) { return v.text() != nullptr ? v : Value(Str(v)); }},
    {"safe", [](Subject v, Args) { return Value(Str(v), /*safe=*/true); }},
    {"escape", Escape},
    {"e", Escape},
    {"list", [](Subject v, Args) { return Value(ListOf(v)); }},
    {"items", [](Subject v,
                 Args) { return Value(v.undefined() ? List() : PairsOf(v), ListKind::kIterator); }},
    {"first", [](Subject v, Args) { return Item(v.text() != nullptr ? v : v.Items(), Int{0}); }},
    {"last", [](Subject v, Args) { return Item(v.text() != nullptr ? v : v.Items(), Int{-1}); }},
    {"join", Join},
    {"map", Map},
    {"select", Select<true, false>},
    {"reject", Select<false, false>},
    {"selectattr", Select<true, true>},
    {"rejectattr", Select<false, true>},
    {"sort", Sort},
    {"dictsort", DictSort},
    {"unique", Unique},
    {"min", Extreme<false>},
    {"max", Extreme<true>},
    {"sum", Sum},
    {"reverse", Reverse},
    {"int", Integer},
    {"float", Float},
    {"round", Round},
    {"abs", [](Subject v, Args) { return Operate(v, "*", Int{v.AsFloat() < 0 ? -1 : 1}); }},
    {"indent", Indent},
    {"title", Title},
    {"upper", [](Subject v, Args) { return Method("upper", v); }},
    {"lower", [](Subject v, Args) { return Method("lower", v); }},
    {"capitalize", [](Subject v, Args) { return Method("capitalize", v); }},
    {"format", [](Subject v, Args a) { return Value(Interpolate(Str(v), a.positional)); }},
    {"replace",
     [](Subject v, Args a) {
       return Method("replace", v,
                     {{Str(a.Get(0, "old")), Str(a.Get(1, "new")), a.Get(2, "count", nullptr)}});
     }},
};

}  // namespace

Value ApplyFilter(std::string_view name, const Value& subject, const Arguments& arguments) {
  for (const auto& [own, filter] : kFilters) {
    if (own == name) return filter(subject, arguments);
  }
  Fail("there is no filter `", name, "`");
}

}  // namespace shardwell::jinja
