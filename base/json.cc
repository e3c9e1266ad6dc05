#include "base/json.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/status.h"

namespace shardwell {
namespace {

// Copying, comparing and dumping a value recurse, so depth is checked before one is built.
bool TooDeep(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) return true;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return false;
}

// Calls `visit` with what stands between the commas and colons of an object or a list.
template <typename Visit>
void ForEachPart(std::string_view text, char opening, Visit visit) {
  const size_t first = text.find_first_of("{[\"");
  if (first == std::string_view::npos || text[first] != opening) return;
  size_t start = first + 1;
  int depth = 0;
  bool in_string = false;
  for (size_t i = start; i < text.size() && depth >= 0; ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (c == '\\') ++i;
    if (in_string) continue;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    if (depth < 0 || (depth == 0 && (c == ',' || c == ':'))) {
      const std::string_view part = absl::StripAsciiWhitespace(text.substr(start, i - start));
      if (!part.empty()) visit(part);
      start = i + 1;
    }
  }
}

template <typename T>
absl::Status ReadInteger(const Json& value, std::string_view name, T* out) {
  // Writers that know only floats spell 4096 as 4096.0.
  constexpr double kLargestExact = 0x1p53;
  const bool whole_float = value.is_number_float() &&
                           std::abs(value.get<double>()) <= kLargestExact &&
                           std::trunc(value.get<double>()) == value.get<double>();
  if (!value.is_number_integer() && !whole_float) return Invalid("`", name, "` must be an integer");
  if (value.is_number_unsigned() ? !std::in_range<T>(value.get<uint64_t>())
                                 : !std::in_range<T>(value.get<int64_t>())) {
    return Invalid("`", name, "` is out of range: ", value.dump());
  }
  *out = value.get<T>();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  if (TooDeep(text)) return Invalid("JSON is nested deeper than ", kMaxJsonDepth, " levels");
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    // The library's message starts with its own id, and ends with input that may not be text.
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    return Invalid("not valid JSON: ",
                   message.substr(0, message.find("; last read")).substr(0, 200));
  }
}

absl::StatusOr<Json> ReadJsonObject(const std::string& path, size_t max_bytes) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, max_bytes));
  absl::StatusOr<Json> value = ParseJson(text);
  if (!value.ok()) return Annotate(value.status(), path);
  if (!value->is_object()) return Invalid(path, " must hold a JSON object");
  return value;
}

std::string DumpJson(const Json& value, int indent) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

const Json* Find(const Json& object, std::string_view key) {
  if (!object.is_object()) return nullptr;
  const auto it = object.find(key);
  return it == object.end() || it->is_null() ? nullptr : &*it;
}

std::string_view RawMember(std::string_view text, std::string_view key) {
  std::string_view found;
  std::string_view name;
  ForEachPart(text, '{', [&](std::string_view part) {
    if (name.empty()) {
      name = part;
      return;
    }
    const bool escaped = name.find('\\') != std::string_view::npos;
    if (escaped ? Json::parse(name) == key : name.substr(1, name.size() - 2) == key) found = part;
    name = {};
  });
  return found == "null" ? std::string_view() : found;
}

std::vector<std::string_view> RawElements(std::string_view text) {
  std::vector<std::string_view> elements;
  ForEachPart(text, '[', [&](std::string_view part) { elements.push_back(part); });
  return elements;
}

template <typename T>
absl::Status ReadValue(const Json& value, std::string_view name, T* out) {
  if constexpr (std::is_same_v<T, bool>) {
    if (!value.is_boolean()) return Invalid("`", name, "` must be true or false");
  } else if constexpr (std::is_integral_v<T>) {
    return ReadInteger(value, name, out);
  } else if constexpr (std::is_floating_point_v<T>) {
    if (!value.is_number()) return Invalid("`", name, "` must be a number");
    if (std::abs(value.get<double>()) > std::numeric_limits<T>::max()) {
      return Invalid("`", name, "` is out of range: ", value.dump());
    }
  } else {
    if (!value.is_string()) return Invalid("`", name, "` must be a string");
  }
  *out = value.get<T>();
  return absl::OkStatus();
}

template <typename T>
absl::Status ReadField(const Json& object, std::string_view key, T* out) {
  const Json* value = Find(object, key);
  return value == nullptr ? absl::OkStatus() : ReadValue(*value, key, out);
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define SHARDWELL_INSTANTIATE(T)                                      \
  template absl::Status ReadValue(const Json&, std::string_view, T*); \
  template absl::Status ReadField(const Json&, std::string_view, T*)
// NOLINTEND(bugprone-macro-parentheses)
SHARDWELL_INSTANTIATE(bool);
SHARDWELL_INSTANTIATE(int);
SHARDWELL_INSTANTIATE(int64_t);
SHARDWELL_INSTANTIATE(uint64_t);
SHARDWELL_INSTANTIATE(float);
SHARDWELL_INSTANTIATE(double);
SHARDWELL_INSTANTIATE(std::string);

}  // namespace shardwell
