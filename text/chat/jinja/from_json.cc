// Parses JSON with ParseJson, and copies the result into template values.
#include "text/chat/jinja/from_json.h"

#include <algorithm>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/strings/numbers.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell::jinja {
namespace {

constexpr size_t kStepsPerValue = 4;

// An integer that does not fit 128 bits becomes a float.
Value FromLongInteger(std::string_view digits) {
  absl::int128 whole;
  if (absl::SimpleAtoi(digits, &whole)) return static_cast<Int>(whole);
  double rounded = 0;
  return absl::SimpleAtod(digits, &rounded) ? Value(rounded) : Value();
}

// Returns a bound on the memory that ParseJson holds. Each value or key after the first follows one
// of four characters. It takes a place in the tree, and up to two on the parser's growing stack.
size_t ParserBytes(std::string_view text) {
  const auto precedes_value = [](char c) { return c == ',' || c == ':' || c == '[' || c == '{'; };
  return 3 * (text.size() + sizeof(Json) * std::ranges::count_if(text, precedes_value));
}

// Taking `json` by value frees each part of the tree as soon as it has been converted.
Value Convert(Json json) {
  SpendSteps(kStepsPerValue);
  if (JsonArray* array = json.if_array()) {
    List items;
    const MemoryCharge unfinished(array->size() * sizeof(Value));
    items.reserve(array->size());
    for (Json& element : *array) items.push_back(Convert(std::move(element)));
    return items;
  }
  if (JsonObject* object = json.if_object()) {
    Pairs pairs;
    const MemoryCharge unfinished(object->size() * 2 * sizeof(Value));
    pairs.reserve(object->size());
    for (auto& member : *object) {
      SpendSteps(kStepsPerValue);
      pairs.emplace_back(std::string(member.key()), Convert(std::move(member.value())));
    }
    return pairs;
  }
  if (const auto digits = LongIntegerDigits(json)) return FromLongInteger(*digits);
  if (json.is_string()) return std::string(json.get_string());
  if (json.is_int64()) return Int{json.get_int64()};
  if (json.is_uint64()) return Int{json.get_uint64()};
  if (json.is_double()) return json.get_double();
  if (json.is_bool()) return json.get_bool();
  return nullptr;
}

}  // namespace

absl::StatusOr<Value> FromJson(std::string_view text) {
  const MemoryCharge parser(ParserBytes(text));
  ASSIGN_OR_RETURN(Json json, ParseJson(text, {.keep_long_integers = true}));
  return Convert(std::move(json));
}

}  // namespace shardwell::jinja
