// The values of a template, which behave like Python's as far as a sandboxed template can tell. All
// but namespaces are immutable, so they are cheap to copy and form no cycles. Strings are valid
// UTF-8.
#ifndef SHARDWELL_TEXT_CHAT_JINJA_VALUE_H_
#define SHARDWELL_TEXT_CHAT_JINJA_VALUE_H_

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "text/chat/jinja/budget.h"

namespace shardwell::jinja {

class Value;
struct Arguments;

// Integers have 128 bits, because tool schemas contain the bounds of both signed and unsigned
// 64-bit types.
using Int = __int128;
using List = std::vector<Value>;
using Pairs = std::vector<std::pair<Value, Value>>;
using Function = std::function<Value(const Arguments&)>;
// The mutable object that Jinja's namespace() returns. The renderer owns it.
using Namespace = absl::flat_hash_map<std::string, Value>;

// The Python type that a List stands for. An iterator is truthy even when it is empty.
enum class ListKind : uint8_t { kList, kTuple, kIterator };

// Jinja's value for a variable, attribute or item that does not exist.
struct Undefined {
  // The name that the template looked up, for error messages. It may be empty.
  std::string_view name;
};

// The `loop` variable in one iteration of a `for`.
struct Loop {
  const List* items;
  size_t index;
};

// A dynamically typed value. Creating and comparing values counts against the thread's Budget, and
// so may throw Error.
class Value {
 public:
  // NOLINTBEGIN(google-explicit-constructor): these are the language's own types.
  Value(Undefined undefined = {}) : data_(undefined) {}
  Value(std::nullptr_t) : data_(nullptr) {}
  Value(bool flag) : data_(flag) {}
  Value(Int number) : data_(number) {}
  Value(double number) : data_(number) {}
  // Adding plain text to `safe` text escapes it for HTML, as in Jinja.
  Value(std::string text, bool safe = false);
  Value(const char* text) : Value(std::string(text)) {}
  Value(List items, ListKind kind = ListKind::kList);
  // A repeated key keeps its first place and its last value.
  Value(Pairs pairs);
  Value(Namespace* ns) : data_(ns) {}
  // NOLINTEND(google-explicit-constructor)
  // Wraps a function. `captured` is a value that the function holds, whose nesting depth counts
  // towards the limit.
  static Value FromFunction(Function function, const Value& captured = {});
  // Returns the `loop` variable for element `index` of `items`, which must be a list.
  static Value LoopOver(const Value& items, size_t index);

  bool undefined() const { return std::holds_alternative<Undefined>(data_); }
  bool none() const { return std::holds_alternative<std::nullptr_t>(data_); }
  bool is_bool() const { return std::holds_alternative<bool>(data_); }
  bool is_float() const { return std::holds_alternative<double>(data_); }
  bool is_integral() const { return is_bool() || std::holds_alternative<Int>(data_); }
  bool is_number() const { return is_integral() || is_float(); }
  // Returns whether this is a string that is marked as safe HTML.
  bool safe() const;
  // Requires that this is a list.
  ListKind list_kind() const;

  // Each returns the contents, or null if the value has another type.
  const std::string* text() const;
  const List* list() const;
  const Pairs* pairs() const;
  const Function* function() const;
  const Loop* loop() const;
  Namespace* as_namespace() const;
  // Each looks up a key in a dict. It returns null if the key is absent or this is not a dict.
  const Value* Find(const Value& key) const;
  const Value* FindText(std::string_view key) const;

  // Each returns the value as that type, or throws if it has no such form. Booleans count as
  // integers, and integers as floats.
  Int AsInt() const;
  double AsFloat() const;
  const std::string& AsText() const;
  // Returns a list of what iteration gives: a list's elements, a dict's keys, a string's
  // characters, or nothing for an undefined value. Throws for other types.
  Value Items() const;
  // Throws an error that says that `operation` cannot be applied to this value.
  [[noreturn]] void FailOperation(std::string_view operation) const;

  // Returns Python's bool() of the value.
  bool truthy() const;
  bool operator==(const Value& other) const;
  // Orders two numbers, strings or lists. Throws for other values.
  std::partial_ordering Compare(const Value& other) const;

 private:
  struct TextData;
  struct ListData;
  struct DictData;
  struct FunctionData;
  struct LoopData;

  template <typename T>
  const T* Get() const;
  int depth() const;
  const char* TypeName() const;

  std::variant<Undefined, std::nullptr_t, bool, Int, double, Namespace*,
               std::shared_ptr<const TextData>, std::shared_ptr<const ListData>,
               std::shared_ptr<const DictData>, std::shared_ptr<const FunctionData>,
               std::shared_ptr<const LoopData>>
      data_;
};

// The arguments of a call, a filter or a test.
struct Arguments {
  List positional;
  std::vector<std::pair<std::string_view, Value>> named;

  // Returns the positional argument at `index`, or else the one called `name`, or else `fallback`.
  Value Get(size_t index, std::string_view name = {}, Value fallback = {}) const;
};

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_VALUE_H_
