// The storage of template values. Each heap object carries a MemoryCharge for its estimated size.
#include "text/chat/jinja/value.h"

#include <algorithm>
#include <optional>

#include "base/utf8.h"

namespace shardwell::jinja {
namespace {

// The estimated size of one heap object, including the allocator's overhead and the reference
// count.
constexpr size_t kObjectBytes = 96;

// A dict with at most this many keys has no index, which would be larger than the dict.
constexpr size_t kMaxKeysWithoutIndex = 8;

// Returns the depth of a value that contains one of `depth`. Depth is limited because destroying,
// comparing and printing a value recurse.
int ParentDepth(int depth) {
  if (depth == kMaxDepth) Fail("a value is nested deeper than ", kMaxDepth, " levels");
  return depth + 1;
}

}  // namespace

struct Value::TextData {
  std::string text;
  bool safe;
  MemoryCharge charge{kObjectBytes + text.capacity()};
};

struct Value::ListData {
  List items;
  ListKind kind;
  int depth;
  MemoryCharge charge{kObjectBytes + items.capacity() * sizeof(Value)};
};

struct Value::DictData {
  using Index = absl::flat_hash_map<std::string_view, size_t>;

  const Value* FindText(std::string_view key) const {
    SpendOnText(key.size());
    if (index != nullptr) {
      const auto it = index->find(key);
      return it == index->end() ? nullptr : &pairs[it->second].second;
    }
    for (const auto& [own_key, value] : pairs) {
      if (own_key.text() != nullptr && *own_key.text() == key) return &value;
    }
    return nullptr;
  }

  const Value* Find(const Value& key) const {
    if (key.text() != nullptr) return FindText(*key.text());
    const auto it =
        std::ranges::find_if(pairs, [&](const auto& pair) { return pair.first == key; });
    return it == pairs.end() ? nullptr : &it->second;
  }

  Pairs pairs;
  // Maps each string key to its place in `pairs`. Other keys, and those of a small dict, are found
  // by a linear search.
  std::unique_ptr<Index> index;
  int depth = 1;
  std::optional<MemoryCharge> charge;
};

struct Value::FunctionData {
  Function function;
  int depth;
  MemoryCharge charge{2 * kObjectBytes};
};

struct Value::LoopData {
  Value items;
  Loop loop;
  MemoryCharge charge{kObjectBytes};
};

Value::Value(std::string text, bool safe) {
  SpendOnText(text.size());
  data_ = std::make_shared<const TextData>(std::move(text), safe);
}

Value::Value(List items, ListKind kind) {
  SpendSteps(items.size());
  int depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth());
  data_ = std::make_shared<const ListData>(std::move(items), kind, ParentDepth(depth));
}

Value::Value(Pairs pairs) {
  SpendSteps(pairs.size());
  auto dict = std::make_shared<DictData>();
  dict->charge.emplace(kObjectBytes + pairs.size() * 3 * sizeof(Value));
  dict->pairs.reserve(pairs.size());
  if (pairs.size() > kMaxKeysWithoutIndex) {
    dict->index = std::make_unique<DictData::Index>();
    dict->index->reserve(pairs.size());
  }
  for (auto& [key, value] : pairs) {
    dict->depth = std::max(dict->depth, ParentDepth(std::max(key.depth(), value.depth())));
    if (const Value* earlier = dict->Find(key)) {
      *const_cast<Value*>(earlier) = std::move(value);
      continue;
    }
    if (key.text() != nullptr && dict->index != nullptr)
      dict->index->emplace(*key.text(), dict->pairs.size());
    dict->pairs.emplace_back(std::move(key), std::move(value));
  }
  data_ = std::move(dict);
}

Value Value::FromFunction(Function function, const Value& captured) {
  Value value;
  value.data_ =
      std::make_shared<const FunctionData>(std::move(function), ParentDepth(captured.depth()));
  return value;
}

Value Value::LoopOver(const Value& items, size_t index) {
  Value value;
  value.data_ = std::make_shared<const LoopData>(items, Loop{items.list(), index});
  return value;
}

template <typename T>
const T* Value::Get() const {
  const auto* pointer = std::get_if<std::shared_ptr<const T>>(&data_);
  return pointer == nullptr ? nullptr : pointer->get();
}

int Value::depth() const {
  if (const auto* data = Get<ListData>()) return data->depth;
  if (const auto* data = Get<DictData>()) return data->depth;
  if (const auto* data = Get<FunctionData>()) return data->depth;
  if (const auto* data = Get<LoopData>()) return data->items.depth();
  return 0;
}

bool Value::safe() const { return text() != nullptr && Get<TextData>()->safe; }
ListKind Value::list_kind() const { return Get<ListData>()->kind; }

const std::string* Value::text() const {
  return Get<TextData>() ? &Get<TextData>()->text : nullptr;
}
const List* Value::list() const { return Get<ListData>() ? &Get<ListData>()->items : nullptr; }
const Pairs* Value::pairs() const { return Get<DictData>() ? &Get<DictData>()->pairs : nullptr; }
const Loop* Value::loop() const { return Get<LoopData>() ? &Get<LoopData>()->loop : nullptr; }
const Function* Value::function() const {
  return Get<FunctionData>() ? &Get<FunctionData>()->function : nullptr;
}
Namespace* Value::as_namespace() const {
  return std::holds_alternative<Namespace*>(data_) ? std::get<Namespace*>(data_) : nullptr;
}

const Value* Value::Find(const Value& key) const {
  return pairs() ? Get<DictData>()->Find(key) : nullptr;
}
const Value* Value::FindText(std::string_view key) const {
  return pairs() ? Get<DictData>()->FindText(key) : nullptr;
}

const char* Value::TypeName() const {
  // The names are in the order of the alternatives of `data_`.
  constexpr const char* kNames[] = {
      "an undefined value", "none",   "a boolean", "an integer", "a float", "a namespace",
      "a string",           "a list", "a dict",    "a function", "a loop"};
  return kNames[data_.index()];
}

void Value::FailOperation(std::string_view operation) const {
  if (const auto* missing = std::get_if<Undefined>(&data_);
      missing != nullptr && !missing->name.empty()) {
    Fail("`", missing->name, "` is undefined");
  }
  Fail("cannot ", operation, " ", TypeName());
}

Int Value::AsInt() const {
  if (!is_integral()) FailOperation("make an integer of");
  return is_bool() ? Int{std::get<bool>(data_) ? 1 : 0} : std::get<Int>(data_);
}

double Value::AsFloat() const {
  if (!is_number()) FailOperation("compute with");
  return is_float() ? std::get<double>(data_) : static_cast<double>(AsInt());
}

const std::string& Value::AsText() const {
  if (text() == nullptr) FailOperation("take for a string");
  return *text();
}

Value Value::Items() const {
  if (list() != nullptr) return *this;
  List items;
  if (pairs() != nullptr) {
    for (const auto& [key, value] : *pairs()) items.push_back(key);
  } else if (const std::string* whole = text()) {
    for (size_t i = 0; i < whole->size(); i += CharacterBytes((*whole)[i])) {
      items.emplace_back(whole->substr(i, CharacterBytes((*whole)[i])));
    }
  } else if (!undefined()) {
    FailOperation("iterate over");
  }
  return items;
}

bool Value::truthy() const {
  if (is_number()) return AsFloat() != 0;
  if (text() != nullptr) return !text()->empty();
  if (list() != nullptr) return !list()->empty() || list_kind() == ListKind::kIterator;
  if (pairs() != nullptr) return !pairs()->empty();
  return !undefined() && !none();
}

bool Value::operator==(const Value& other) const {
  SpendSteps();
  if (is_number() && other.is_number()) return Compare(other) == 0;
  if (data_.index() != other.data_.index()) return false;
  if (text() != nullptr) return text()->size() == other.text()->size() && Compare(other) == 0;
  if (list() != nullptr) {
    return (list_kind() == ListKind::kTuple) == (other.list_kind() == ListKind::kTuple) &&
           *list() == *other.list();
  }
  if (pairs() != nullptr) {
    return pairs()->size() == other.pairs()->size() &&
           std::ranges::all_of(*pairs(), [&](const auto& pair) {
             const Value* other_value = other.Find(pair.first);
             return other_value != nullptr && *other_value == pair.second;
           });
  }
  return as_namespace() == other.as_namespace() && function() == other.function() &&
         loop() == other.loop();
}

std::partial_ordering Value::Compare(const Value& other) const {
  SpendSteps();
  if (is_integral() && other.is_integral()) return AsInt() <=> other.AsInt();
  if (is_number() && other.is_number()) return AsFloat() <=> other.AsFloat();
  if (text() != nullptr && other.text() != nullptr) {
    SpendOnText(std::min(text()->size(), other.text()->size()));
    return *text() <=> *other.text();
  }
  if (list() == nullptr || other.list() == nullptr) {
    (other.undefined() ? other : *this)
        .FailOperation(absl::StrCat("compare ", other.TypeName(), " with"));
  }
  const auto [own, others] = std::ranges::mismatch(*list(), *other.list());
  if (own != list()->end() && others != other.list()->end()) return own->Compare(*others);
  return list()->size() <=> other.list()->size();
}

Value Arguments::Get(size_t index, std::string_view name, Value fallback) const {
  if (index < positional.size()) return positional[index];
  for (const auto& [key, value] : named) {
    if (key == name) return value;
  }
  return fallback;
}

}  // namespace shardwell::jinja
