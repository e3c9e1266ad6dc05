// Python's values, as far as a sandboxed template can tell. All but a namespace are immutable, so
// they are cheap to copy and hold no cycle. Text is valid UTF-8.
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

// Schemas name the bounds of both signed and unsigned 64-bit types.
using Int = __int128;
using List = std::vector<Value>;
using Pairs = std::vector<std::pair<Value, Value>>;
using Function = std::function<Value(const Arguments&)>;
using Namespace = absl::flat_hash_map<std::string, Value>;  // Owned by its rendering.

// An iterator is true even when it is empty.
enum class ListKind : uint8_t { kList, kTuple, kIterator };

struct Undefined {
  std::string_view name;  // In the template, if it has one.
};

// The `loop` of one pass.
struct Loop {
  const List* items;
  size_t index;
};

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
  Value(Namespace* space) : data_(space) {}
  // NOLINTEND(google-explicit-constructor)
  static Value Of(Function function, const Value& captured = {});
  // `items` is a list.
  static Value LoopOver(const Value& items, size_t index);

  bool undefined() const { return std::holds_alternative<Undefined>(data_); }
  bool none() const { return std::holds_alternative<std::nullptr_t>(data_); }
  bool is_bool() const { return std::holds_alternative<bool>(data_); }
  bool is_float() const { return std::holds_alternative<double>(data_); }
  bool is_integral() const { return is_bool() || std::holds_alternative<Int>(data_); }
  bool is_number() const { return is_integral() || is_float(); }
  bool safe() const;
  ListKind list_kind() const;

  // Each is null for a value of another type.
  const std::string* text() const;
  const List* list() const;
  const Pairs* pairs() const;
  const Function* function() const;
  const Loop* loop() const;
  Namespace* space() const;
  // Of a dict.
  const Value* Find(const Value& key) const;
  const Value* FindText(std::string_view key) const;

  // Each fails for a value of another type.
  Int AsInt() const;
  double AsFloat() const;
  const std::string& AsText() const;
  // A list of what iterating gives.
  Value Items() const;
  // Says that `operation` cannot be done with it.
  [[noreturn]] void Refuse(std::string_view operation) const;

  bool truth() const;
  bool operator==(const Value& other) const;
  // Fails for values that have no order.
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

struct Arguments {
  List positional;
  std::vector<std::pair<std::string_view, Value>> named;

  // The one at `index`, or else the one called `name`, or else `fallback`.
  Value Get(size_t index, std::string_view name = {}, Value fallback = {}) const;
};

}  // namespace shardwell::jinja

#endif  // SHARDWELL_TEXT_CHAT_JINJA_VALUE_H_
