// Implements arithmetic, comparisons, attributes, subscripts and slices on template values.
#include "text/chat/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/utf8.h"
#include "text/chat/jinja/print.h"
#include "text/chat/jinja/strings.h"

namespace shardwell::jinja {
namespace {

// Returns `number`, or throws if it is too large. The limit is far inside an Int's range, so that a
// sum of two checked numbers cannot overflow.
Int CheckIntRange(Int number, bool overflowed = false) {
  constexpr Int kMaxMagnitude = Int{1} << 120;
  if (overflowed || number > kMaxMagnitude || number < -kMaxMagnitude)
    Fail("an integer is too large");
  return number;
}

Int Product(Int a, Int b) {
  Int product = 0;
  const bool overflowed = __builtin_mul_overflow(a, b, &product);
  return CheckIntRange(product, overflowed);
}

Value IntegerArithmetic(Int a, std::string_view operation, Int b) {
  if (operation == "+") return a + b;
  if (operation == "-") return a - b;
  if (operation == "*") return Product(a, b);
  if (operation == "**") {
    Int power = 1;
    for (; b > 0; --b, SpendSteps()) power = Product(power, a);
    return power;
  }
  // Python's division rounds down, where C++'s rounds towards zero.
  const Int quotient = a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  return operation == "//" ? quotient : a - quotient * b;
}

Value Arithmetic(const Value& left, std::string_view operation, const Value& right) {
  const double a = left.AsFloat();
  const double b = right.AsFloat();
  if (b == 0 && (operation[0] == '/' || operation == "%")) Fail("division by zero");
  if (left.is_integral() && right.is_integral() && operation != "/" &&
      (operation != "**" || b >= 0)) {
    return IntegerArithmetic(CheckIntRange(left.AsInt()), operation, CheckIntRange(right.AsInt()));
  }
  if (operation == "+") return a + b;
  if (operation == "-") return a - b;
  if (operation == "*") return a * b;
  if (operation == "/") return a / b;
  if (operation == "**") return std::pow(a, b);
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return operation == "%" ? rest : std::round((a - rest) / b);
}

// Evaluates `value * times` for a string or a list.
Value Repeat(const Value& value, Int times) {
  const size_t count = static_cast<size_t>(std::clamp<Int>(times, 0, kMaxTextBytes + 1));
  if (const std::string* text = value.text()) {
    std::string out;
    for (size_t i = 0; i < count; ++i) Append(*text, out);
    return out;
  }
  const MemoryCharge charge(count * value.list()->size() * sizeof(Value));
  SpendSteps(count);
  List out;
  for (size_t i = 0; i < count; ++i)
    out.insert(out.end(), value.list()->begin(), value.list()->end());
  return {std::move(out), value.list_kind()};
}

// Evaluates `left + right` where `left` is a string or a list.
Value Concatenate(const Value& left, const Value& right) {
  if (left.text() != nullptr) {
    if (right.text() == nullptr) right.FailOperation("add to a string");
    if (left.safe() == right.safe())
      return {absl::StrCat(*left.text(), *right.text()), left.safe()};
    const auto escaped = [](const Value& v) {
      return v.safe() ? *v.text() : EscapeHtml(*v.text());
    };
    return {escaped(left) + escaped(right), /*safe=*/true};
  }
  if (right.list() == nullptr) right.FailOperation("add to a list");
  List out = *left.list();
  out.insert(out.end(), right.list()->begin(), right.list()->end());
  return {std::move(out), left.list_kind()};
}

bool Contains(const Value& whole, const Value& part) {
  if (whole.text() != nullptr) return Search(*whole.text(), part.AsText()) != std::string::npos;
  if (whole.pairs() != nullptr) return whole.Find(part) != nullptr;
  const Value items = whole.Items();
  return std::ranges::find(*items.list(), part) != items.list()->end();
}

// Evaluates `loop.name`. The result is undefined if there is no such attribute.
Value LoopAttribute(const Loop& loop, std::string_view name) {
  const Int index = loop.index;
  const Int length = loop.items->size();
  if (name == "index0" || name == "index") return index + (name == "index" ? 1 : 0);
  if (name == "revindex" || name == "revindex0")
    return length - index - (name == "revindex" ? 0 : 1);
  if (name == "first") return index == 0;
  if (name == "last") return index + 1 == length;
  if (name == "length") return length;
  if (name == "previtem" && index > 0) return (*loop.items)[loop.index - 1];
  if (name == "nextitem" && index + 1 < length) return (*loop.items)[loop.index + 1];
  if (name != "cycle") return {};
  return Value::FromFunction([at = loop.index](const Arguments& a) {
    return a.Get(at % std::max<size_t>(a.positional.size(), 1));
  });
}

// Returns the method `name` bound to `dict`, or an undefined value if dicts have no such method.
Value DictMethod(const Value& dict, std::string_view name) {
  if (name == "items")
    return Value::FromFunction([dict](const Arguments&) { return PairsOf(dict); }, dict);
  if (name == "keys")
    return Value::FromFunction([dict](const Arguments&) { return dict.Items(); }, dict);
  if (name == "copy") return Value::FromFunction([dict](const Arguments&) { return dict; }, dict);
  if (name == "values") {
    return Value::FromFunction(
        [dict](const Arguments&) {
          List values;
          for (const auto& [key, value] : *dict.pairs()) values.push_back(value);
          return values;
        },
        dict);
  }
  if (name != "get") return {};
  return Value::FromFunction(
      [dict](const Arguments& arguments) {
        const Value* found = dict.Find(arguments.Get(0));
        return found != nullptr ? *found : arguments.Get(1, "default", nullptr);
      },
      dict);
}

// Looks up a method, or an attribute of a loop or a namespace. A dict's keys are not considered.
Value BuiltinAttribute(const Value& object, std::string_view name) {
  if (object.undefined()) object.FailOperation("look into");
  if (object.pairs() != nullptr) return DictMethod(object, name);
  if (object.loop() != nullptr) return LoopAttribute(*object.loop(), name);
  if (const Namespace* ns = object.as_namespace()) {
    SpendOnText(name.size());
    const auto it = ns->find(name);
    return it == ns->end() ? Value() : it->second;
  }
  const StringMethod method = object.text() != nullptr ? FindStringMethod(name) : nullptr;
  if (method == nullptr) return {};
  return Value::FromFunction(
      [object, method](const Arguments& arguments) { return method(*object.text(), arguments); });
}

// Returns the code points of `text` from index `first` up to but not including `end`.
std::string SubstringByCodePoints(std::string_view text, size_t first, size_t end) {
  size_t begin = text.size();
  size_t at = 0;
  for (size_t i = 0; i < end && at < text.size(); ++i, at += CharacterBytes(text[at])) {
    if (i == first) begin = at;
  }
  SpendSteps(at / 16);
  return begin < at ? std::string(text.substr(begin, at - begin)) : "";
}

}  // namespace

Value ApplyOperator(const Value& left, std::string_view operation, const Value& right) {
  const auto is_sequence = [](const Value& value) {
    return value.text() != nullptr || value.list() != nullptr;
  };
  if (operation == "~") return absl::StrCat(Str(left), Str(right));
  if (operation == "+" && is_sequence(left)) return Concatenate(left, right);
  if (operation == "*" && is_sequence(left)) return Repeat(left, right.AsInt());
  if (operation == "*" && is_sequence(right)) return Repeat(right, left.AsInt());
  if (operation == "%" && left.text() != nullptr) {
    const bool is_tuple = right.list() != nullptr && right.list_kind() == ListKind::kTuple;
    return PercentFormat(*left.text(), is_tuple ? *right.list() : List{right});
  }
  return Arithmetic(left, operation, right);
}

bool ApplyComparison(const Value& left, std::string_view comparison, const Value& right) {
  if (comparison == "==" || comparison == "!=") return (left == right) == (comparison == "==");
  if (comparison.ends_with("in")) return Contains(right, left) == (comparison == "in");
  const std::partial_ordering order = left.Compare(right);
  return (comparison[0] == '<' ? order < 0 : order > 0) ||
         (comparison.ends_with('=') && order == 0);
}

Value GetAttribute(const Value& object, std::string_view name) {
  Value own = BuiltinAttribute(object, name);
  if (!own.undefined()) return own;
  const Value* found = object.FindText(name);
  return found != nullptr ? *found : Value(Undefined{name});
}

Value GetItem(const Value& object, const Value& key) {
  if (const Value* found = object.Find(key)) return *found;
  if (key.text() != nullptr || object.undefined()) return BuiltinAttribute(object, Str(key));
  if (!key.is_integral() || (object.list() == nullptr && object.text() == nullptr)) return {};
  const Int length = Length(object);
  if (key.AsInt() < -length || key.AsInt() >= length) return {};
  const auto index = static_cast<size_t>(key.AsInt() < 0 ? key.AsInt() + length : key.AsInt());
  return object.list() != nullptr ? (*object.list())[index]
                                  : SubstringByCodePoints(*object.text(), index, index + 1);
}

Value Slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (object.list() == nullptr && object.text() == nullptr) object.FailOperation("slice");
  const Int length = Length(object);
  const Int stride = step.none() ? 1 : CheckIntRange(step.AsInt());
  if (stride == 0) Fail("a slice's step cannot be 0");
  // As in Python, bounds are clamped to [0, length] going forwards, and to [-1, length - 1] going
  // backwards.
  const Int low = stride > 0 ? 0 : -1;
  const auto resolve_bound = [&](const Value& bound, bool at_low) {
    if (bound.none()) return at_low ? low : length + low;
    return std::clamp(bound.AsInt() < 0 ? bound.AsInt() + length : bound.AsInt(), low,
                      length + low);
  };
  const Int first = resolve_bound(start, stride > 0);
  const Int end = resolve_bound(stop, stride < 0);
  if (object.text() != nullptr && stride == 1) {
    return SubstringByCodePoints(*object.text(), static_cast<size_t>(first),
                                 static_cast<size_t>(end));
  }
  const Value items = object.Items();
  List out;
  for (Int i = first; stride > 0 ? i < end : i > end; i += stride)
    out.push_back((*items.list())[static_cast<size_t>(i)]);
  if (object.text() != nullptr) return FindStringMethod("join")("", {{std::move(out)}});
  return {std::move(out), object.list_kind()};
}

size_t Length(const Value& value) {
  if (value.pairs() != nullptr) return value.pairs()->size();
  if (value.text() == nullptr) return value.Items().list()->size();
  SpendOnText(value.text()->size());
  return CountCharacters(*value.text());
}

List PairsOf(const Value& dict) {
  if (dict.pairs() == nullptr) dict.FailOperation("list the pairs of");
  List out;
  for (const auto& [key, value] : *dict.pairs())
    out.emplace_back(List{key, value}, ListKind::kTuple);
  return out;
}

}  // namespace shardwell::jinja
