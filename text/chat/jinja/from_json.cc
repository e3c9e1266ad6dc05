// Parses JSON with ParseJson, and copies the result into template values.
#include "text/chat/jinja/from_json.h"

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

Value Convert(const Json& json) {
  SpendSteps(kStepsPerValue);
  if (const JsonArray* array = json.if_array()) {
    List items;
    for (const Json& element : *array) items.push_back(Convert(element));
    return items;
  }
  if (const JsonObject* object = json.if_object()) {
    Pairs pairs;
    for (const auto& [key, value] : *object) {
      SpendSteps(kStepsPerValue);
      pairs.emplace_back(std::string(key), Convert(value));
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
  ASSIGN_OR_RETURN(const Json json, ParseJson(text, {.keep_long_integers = true}));
  return Convert(json);
}

}  // namespace shardwell::jinja
