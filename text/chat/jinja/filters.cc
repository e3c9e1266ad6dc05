// The Jinja filters that chat templates use. kFilters lists them by name, and each takes the same
// arguments as in Jinja.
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

// Calls Python's string method `name` on str(subject).
Value CallStringMethod(std::string_view name, Subject subject, Args arguments = {}) {
  return FindStringMethod(name)(Str(subject), arguments);
}

// Returns a copy of the items that iterating over `subject` gives.
List ListOf(Subject subject) {
  List items = *subject.Items().list();
  SpendSteps(items.size());
  return items;
}

// Returns the part of `item` that an index or a dotted path like "function.name" selects. A path of
// none selects `item` itself.
Value LookUpPath(Value item, const Value& path) {
  if (path.none()) return item;
  if (path.text() == nullptr) return GetItem(item, path);
  for (const std::string_view part : absl::StrSplit(*path.text(), '.')) {
    SpendSteps();
    int index = 0;
    item = GetItem(item,
                   absl::SimpleAtoi(part, &index) ? Value(Int{index}) : Value(std::string(part)));
  }
  return item;
}

// Returns `arguments` without the positional ones before index `first`.
Arguments DropPositional(Args arguments, size_t first) {
  const List& all = arguments.positional;
  return {{all.begin() + static_cast<int>(std::min(first, all.size())), all.end()},
          arguments.named};
}

// Returns a (key, item) pair for each item. The key is the item's part at `path`, in lower case
// unless `case_sensitive`.
Pairs WithSortKeys(Subject items, const Value& case_sensitive, const Value& path) {
  Pairs keyed;
  for (const Value& item : ListOf(items)) {
    const Value key = LookUpPath(item, path);
    keyed.emplace_back(
        key.text() != nullptr && !case_sensitive.truthy() ? CallStringMethod("lower", key) : key,
        item);
  }
  return keyed;
}

// Returns the items of (key, item) pairs, stably sorted by key.
List SortByKey(Pairs keyed, bool reverse) {
  std::ranges::stable_sort(keyed, [reverse](const auto& left, const auto& right) {
    return ApplyComparison(left.first, reverse ? ">" : "<", right.first);
  });
  List out;
  for (auto& [key, item] : keyed) out.push_back(std::move(item));
  return out;
}

Value Sort(Subject subject, Args args) {
  return SortByKey(
      WithSortKeys(subject, args.Get(1, "case_sensitive"), args.Get(2, "attribute", nullptr)),
      args.Get(0, "reverse").truthy());
}

Value DictSort(Subject subject, Args args) {
  const Int by = args.Get(1, "by") == "value" ? 1 : 0;
  return SortByKey(WithSortKeys(PairsOf(subject), args.Get(0, "case_sensitive"), by),
                   args.Get(2, "reverse").truthy());
}

template <bool kMax>
Value MinOrMax(Subject subject, Args args) {
  const List sorted = SortByKey(
      WithSortKeys(subject, args.Get(0, "case_sensitive"), args.Get(1, "attribute", nullptr)),
      kMax);
  return sorted.empty() ? Value() : sorted[0];
}

Value Unique(Subject subject, Args args) {
  List keys;
  List out;
  for (const auto& [key, item] :
       WithSortKeys(subject, args.Get(0, "case_sensitive"), args.Get(1, "attribute", nullptr))) {
    if (std::ranges::find(keys, key) != keys.end()) continue;
    keys.push_back(key);
    out.push_back(item);
  }
  return {std::move(out), ListKind::kIterator};
}

// Implements `select`, `reject`, `selectattr` and `rejectattr`.
template <bool kKeepMatches, bool kByAttribute>
Value Select(Subject subject, Args args) {
  const Value test = args.Get(kByAttribute ? 1 : 0);
  const Arguments rest = DropPositional(args, kByAttribute ? 2 : 1);
  List out;
  for (const Value& item : subject.truthy() ? ListOf(subject) : List()) {
    const Value tested = kByAttribute ? LookUpPath(item, args.Get(0)) : item;
    if ((test.undefined() ? tested.truthy() : ApplyTest(test.AsText(), tested, rest)) ==
        kKeepMatches)
      out.push_back(item);
  }
  return {std::move(out), ListKind::kIterator};
}

Value Map(Subject subject, Args args) {
  // The filter to apply may be `map` itself, so the recursion needs a limit.
  thread_local int depth = 0;
  const DepthGuard level(depth, kMaxDepth);
  const Arguments rest = DropPositional(args, 1);
  const Value fallback = args.Get(1, "default", nullptr);
  List out = subject.truthy() ? ListOf(subject) : List();
  for (Value& item : out) {
    item = args.positional.empty() ? LookUpPath(item, args.Get(0, "attribute"))
                                   : ApplyFilter(args.Get(0).AsText(), item, rest);
    if (args.positional.empty() && item.undefined() && !fallback.none()) item = fallback;
  }
  return {std::move(out), ListKind::kIterator};
}

Value Join(Subject subject, Args args) {
  List parts = ListOf(subject);
  for (Value& part : parts) part = Str(LookUpPath(part, args.Get(1, "attribute", nullptr)));
  return CallStringMethod("join", args.Get(0, "d"), {{std::move(parts)}});
}

Value Sum(Subject subject, Args args) {
  Value sum = args.Get(1, "start", Int{0});
  for (const Value& item : ListOf(subject))
    sum = ApplyOperator(sum, "+", LookUpPath(item, args.Get(0, "attribute", nullptr)));
  return sum;
}

Value Reverse(Subject subject, Args /*arguments*/) {
  if (subject.text() != nullptr) return Slice(subject, nullptr, nullptr, Int{-1});
  List items = ListOf(subject);
  std::ranges::reverse(items);
  return {std::move(items), ListKind::kIterator};
}

Value ToFloat(Subject subject, Args args) {
  if (subject.is_number() || subject.undefined()) return subject.AsFloat();
  double number = 0;
  return subject.text() != nullptr && absl::SimpleAtod(Str(subject), &number)
             ? number
             : args.Get(0, "default", 0.0);
}

// Implements `int`. A float beyond the range of template integers, 2^120, gives the default.
Value ToInteger(Subject subject, Args args) {
  if (subject.is_integral()) return subject.AsInt();
  if (absl::int128 whole; subject.text() != nullptr && absl::SimpleAtoi(Str(subject), &whole))
    return static_cast<Int>(whole);
  const Value number = ToFloat(subject, {{nullptr}});
  if (number.none() || !(std::abs(number.AsFloat()) < 0x1p120))
    return args.Get(0, "default", Int{0});
  return static_cast<Int>(number.AsFloat());
}

Value Round(Subject subject, Args args) {
  const auto digits =
      static_cast<int>(std::clamp<Int>(args.Get(0, "precision", Int{0}).AsInt(), 0, 20));
  const Value method = args.Get(1, "method", "common");
  if (method == "common")
    return subject.is_integral() ? subject
                                 : ToFloat(absl::StrFormat("%.*f", digits, subject.AsFloat()), {});
  const double scale = std::pow(10, digits);
  return (method == "ceil" ? std::ceil(subject.AsFloat() * scale)
                           : std::floor(subject.AsFloat() * scale)) /
         scale;
}

// Returns `width` itself if it is a string, and otherwise that many spaces.
std::string Indentation(const Value& width) {
  return Str(width.text() != nullptr ? width : ApplyOperator(" ", "*", width));
}

Value Indent(Subject subject, Args args) {
  const std::string indentation = Indentation(args.Get(0, "width", Int{4}));
  const Value lines = CallStringMethod("splitlines", subject.AsText() + "\n");
  std::string out = args.Get(1, "first").truthy() ? indentation : "";
  for (const Value& line : *lines.list()) {
    if (&line != lines.list()->data())
      Append(line.truthy() || args.Get(2, "blank").truthy() ? "\n" + indentation : "\n", out);
    Append(line.AsText(), out);
  }
  return {std::move(out), subject.safe()};
}

// Unlike str.title(), this filter begins a word only after white space, a hyphen or an opening
// bracket.
Value Title(Subject subject, Args /*arguments*/) {
  std::string out;
  bool begins_word = true;
  for (const Value& character : ListOf(Str(subject))) {
    Append(CallStringMethod(begins_word ? "upper" : "lower", character).AsText(), out);
    begins_word = StripLeft(StripLeft(character.AsText(), "-({[<")).empty();
  }
  return out;
}

// Implements transformers' version of `tojson`, which does not escape HTML as Jinja's does.
Value ToJsonFilter(Subject subject, Args args) {
  JsonStyle style{.ensure_ascii = args.Get(0, "ensure_ascii").truthy(),
                  .sort_keys = args.Get(3, "sort_keys").truthy()};
  if (const Value indent = args.Get(1, "indent", nullptr); !indent.none()) {
    style.indent = Indentation(indent);
    style.item_separator = ",";
  }
  if (const Value separators = args.Get(2, "separators", nullptr); !separators.none()) {
    style.item_separator = GetItem(separators, Int{0}).AsText();
    style.key_separator = GetItem(separators, Int{1}).AsText();
  }
  return ToJson(subject, style);
}

Value FromJsonFilter(Subject subject, Args /*arguments*/) {
  SpendSteps(subject.AsText().size() / 4);
  absl::StatusOr<Value> value = FromJson(subject.AsText());
  if (!value.ok()) Fail(value.status().message());
  return *std::move(value);
}

Value Default(Subject subject, Args args) {
  return subject.undefined() || (args.Get(1, "boolean").truthy() && !subject.truthy())
             ? args.Get(0, "default_value", "")
             : subject;
}

Value Escape(Subject subject, Args /*arguments*/) {
  return subject.safe() ? subject : Value(EscapeHtml(Str(subject)), /*safe=*/true);
}
Value Count(Subject subject, Args /*arguments*/) { return Int{Length(subject)}; }

constexpr std::pair<std::string_view, Value (*)(Subject, Args)> kFilters[] = {
    {"trim", [](Subject subject, Args args) { return CallStringMethod("strip", subject, args); }},
    {"length", Count},
    {"count", Count},
    {"tojson", ToJsonFilter},
    {"from_json", FromJsonFilter},
    {"default", Default},
    {"d", Default},
    {"string", [](Subject subject,
                  Args) { return subject.text() != nullptr ? subject : Value(Str(subject)); }},
    {"safe", [](Subject subject, Args) { return Value(Str(subject), /*safe=*/true); }},
    {"escape", Escape},
    {"e", Escape},
    {"list", [](Subject subject, Args) { return Value(ListOf(subject)); }},
    {"items",
     [](Subject subject, Args) {
       return Value(subject.undefined() ? List() : PairsOf(subject), ListKind::kIterator);
     }},
    {"first",
     [](Subject subject, Args) {
       return GetItem(subject.text() != nullptr ? subject : subject.Items(), Int{0});
     }},
    {"last",
     [](Subject subject, Args) {
       return GetItem(subject.text() != nullptr ? subject : subject.Items(), Int{-1});
     }},
    {"join", Join},
    {"map", Map},
    {"select", Select<true, false>},
    {"reject", Select<false, false>},
    {"selectattr", Select<true, true>},
    {"rejectattr", Select<false, true>},
    {"sort", Sort},
    {"dictsort", DictSort},
    {"unique", Unique},
    {"min", MinOrMax<false>},
    {"max", MinOrMax<true>},
    {"sum", Sum},
    {"reverse", Reverse},
    {"int", ToInteger},
    {"float", ToFloat},
    {"round", Round},
    {"abs", [](Subject subject,
               Args) { return ApplyOperator(subject, "*", Int{subject.AsFloat() < 0 ? -1 : 1}); }},
    {"indent", Indent},
    {"title", Title},
    {"upper", [](Subject subject, Args) { return CallStringMethod("upper", subject); }},
    {"lower", [](Subject subject, Args) { return CallStringMethod("lower", subject); }},
    {"capitalize", [](Subject subject, Args) { return CallStringMethod("capitalize", subject); }},
    {"format", [](Subject subject,
                  Args args) { return Value(PercentFormat(Str(subject), args.positional)); }},
    {"replace",
     [](Subject subject, Args args) {
       return CallStringMethod(
           "replace", subject,
           {{Str(args.Get(0, "old")), Str(args.Get(1, "new")), args.Get(2, "count", nullptr)}});
     }},
};

}  // namespace

Value ApplyFilter(std::string_view name, const Value& subject, const Arguments& arguments) {
  for (const auto& [known_name, filter] : kFilters) {
    if (known_name == name) return filter(subject, arguments);
  }
  Fail("there is no filter `", name, "`");
}

}  // namespace shardwell::jinja
