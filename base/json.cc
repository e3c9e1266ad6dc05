// Writes JSON, and reads typed fields from values of any kind. The parser is in json_parse.cc.
#include "base/json.h"

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"

namespace shardwell {
namespace {

using Members = std::vector<std::pair<std::string_view, const Json*>>;

// Returns the members in the order of insertion. A value that is no object has none.
Members MembersInOrder(const Json& object) {
  Members members;
  if (!object.is_object()) return members;
  members.reserve(object.get_object().size());
  for (const auto& [key, value] : object.get_object()) members.emplace_back(key, &value);
  return members;
}

// Returns a finite double as text, like 1500.0 or 1e-05. Boost would write those as 1.5E3 and 1E-5.
std::string DoubleText(double number) {
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e15);
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  if (fixed && text.find('.') == std::string::npos) text += ".0";
  return text;
}

// Writes values for DumpJson, or for DumpJsonAsParsed if `as_parsed` is set.
struct Writer {
  void Write(const Json& value) {
    if (value.is_object()) {
      WriteObject(value);
    } else if (value.is_array()) {
      WriteArray(value.get_array());
    } else if (value.is_string()) {
      const auto digits = as_parsed ? LongIntegerDigits(value) : std::nullopt;
      out += digits ? std::string(*digits) : QuoteJson(value.get_string());
    } else if (value.is_double()) {
      WriteDouble(value.get_double());
    } else {
      out += boost::json::serialize(value);
    }
  }

  void WriteObject(const Json& object) {
    out += '{';
    const char* separator = "";
    for (const auto& [key, value] : as_parsed ? MembersInOrder(object) : SortedMembers(object)) {
      absl::StrAppend(&out, separator, QuoteJson(key), ":");
      Write(*value);
      separator = ",";
    }
    out += '}';
  }

  void WriteArray(const JsonArray& array) {
    out += '[';
    const char* separator = "";
    for (const Json& element : array) {
      out += separator;
      Write(element);
      separator = ",";
    }
    out += ']';
  }

  void WriteDouble(double number) {
    if (std::isfinite(number)) {
      out += DoubleText(number);
    } else if (!as_parsed) {
      out += "null";
    } else if (std::isnan(number)) {
      out += "NaN";
    } else {
      out += number < 0 ? "-Infinity" : "Infinity";
    }
  }

  bool as_parsed = false;
  std::string out;
};

template <typename T>
absl::Status ReadInteger(const Json& value, std::string_view name, T* out) {
  // Writers that know only floats spell 4096 as 4096.0.
  constexpr double kLargestExact = 0x1p53;
  const bool is_integral_double = value.is_double() &&
                                  std::abs(value.get_double()) <= kLargestExact &&
                                  std::trunc(value.get_double()) == value.get_double();
  if (!value.is_int64() && !value.is_uint64() && !is_integral_double) {
    return InvalidField(name, "must be an integer");
  }
  boost::system::error_code error;
  const T number = value.to_number<T>(error);
  if (error) return InvalidField(name, "is out of range: ", DumpJson(value));
  *out = number;
  return absl::OkStatus();
}

template <typename T>
absl::Status ReadFloat(const Json& value, std::string_view name, T* out) {
  if (!value.is_number()) return InvalidField(name, "must be a number");
  const auto number = value.to_number<double>();
  if (!std::isfinite(number)) {
    return InvalidField(name, "must be a finite number, not ", DumpJsonAsParsed(value));
  }
  if (std::abs(number) > std::numeric_limits<T>::max()) {
    return InvalidField(name, "is out of range: ", DumpJson(value));
  }
  *out = value.to_number<T>();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json> ReadJsonObject(const std::string& path, size_t max_bytes) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, max_bytes));
  absl::StatusOr<Json> value = ParseJson(text);
  if (!value.ok()) return Annotate(value.status(), path);
  if (!value->is_object()) return Invalid(path, " must hold a JSON object");
  return value;
}

std::string DumpJson(const Json& value) {
  Writer writer;
  writer.Write(value);
  return std::move(writer.out);
}

std::string DumpJsonAsParsed(const Json& value) {
  Writer writer{.as_parsed = true};
  writer.Write(value);
  return std::move(writer.out);
}

std::string QuoteJson(std::string_view text) {
  if (!IsValidUtf8(text)) return QuoteJson(ToValidUtf8(text));
  return boost::json::serialize(boost::json::string_view(text));
}

const Json* Find(const Json& object, std::string_view key) {
  const Json* member = object.is_object() ? object.get_object().if_contains(key) : nullptr;
  return member == nullptr || member->is_null() ? nullptr : member;
}

const Json& MemberOrNull(const Json& object, std::string_view key) {
  static const Json* const kNull = new Json();
  const Json* member = Find(object, key);
  return member != nullptr ? *member : *kNull;
}

bool HasMember(const Json& object, std::string_view key) {
  return object.is_object() && object.get_object().contains(key);
}

Members SortedMembers(const Json& object) {
  Members members = MembersInOrder(object);
  std::ranges::sort(members, {}, &Members::value_type::first);
  return members;
}

std::span<const Json> AsList(const Json& value) {
  if (value.is_array()) return {value.get_array().data(), value.get_array().size()};
  if (value.is_null()) return {};
  return {&value, 1};
}

bool IsEmpty(const Json& value) {
  return value.is_object() ? value.get_object().empty() : AsList(value).empty();
}

bool JsonEquals(const Json& a, const Json& b) {
  if (a.is_number() && b.is_number() && (a.is_double() || b.is_double())) {
    return a.to_number<double>() == b.to_number<double>();
  }
  if (a.is_array() && b.is_array()) return std::ranges::equal(AsList(a), AsList(b), JsonEquals);
  if (!a.is_object() || !b.is_object()) return a == b;
  const auto is_in_b = [&b](const boost::json::key_value_pair& member) {
    const Json* other = b.get_object().if_contains(member.key());
    return other != nullptr && JsonEquals(member.value(), *other);
  };
  return a.get_object().size() == b.get_object().size() &&
         std::ranges::all_of(a.get_object(), is_in_b);
}

std::string_view JsonTypeName(const Json& value) {
  if (value.is_bool()) return "boolean";
  if (value.is_number()) return "number";
  if (value.is_string()) return "string";
  if (value.is_array()) return "array";
  return value.is_object() ? "object" : "null";
}

template <typename T>
absl::Status ReadValue(const Json& value, std::string_view name, T* out) {
  if constexpr (std::is_same_v<T, bool>) {
    if (!value.is_bool()) return InvalidField(name, "must be true or false");
    *out = value.get_bool();
    return absl::OkStatus();
  } else if constexpr (std::is_integral_v<T>) {
    return ReadInteger(value, name, out);
  } else if constexpr (std::is_floating_point_v<T>) {
    return ReadFloat(value, name, out);
  } else {
    if (!value.is_string() || LongIntegerDigits(value))
      return InvalidField(name, "must be a string");
    *out = std::string_view(value.get_string());
    return absl::OkStatus();
  }
}

template <typename T>
absl::Status ReadField(const Json& object, std::string_view key, T* out) {
  const Json* value = Find(object, key);
  return value == nullptr ? absl::OkStatus() : ReadValue(*value, key, out);
}

template <typename T>
absl::Status RequireField(const Json& object, std::string_view key, T* out) {
  const Json* value = Find(object, key);
  return value == nullptr ? InvalidField(key, "is missing") : ReadValue(*value, key, out);
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define SHARDWELL_INSTANTIATE(T)                                      \
  template absl::Status ReadValue(const Json&, std::string_view, T*); \
  template absl::Status ReadField(const Json&, std::string_view, T*); \
  template absl::Status RequireField(const Json&, std::string_view, T*)
// NOLINTEND(bugprone-macro-parentheses)
SHARDWELL_INSTANTIATE(bool);
SHARDWELL_INSTANTIATE(int);
SHARDWELL_INSTANTIATE(int64_t);
SHARDWELL_INSTANTIATE(uint64_t);
SHARDWELL_INSTANTIATE(float);
SHARDWELL_INSTANTIATE(double);
SHARDWELL_INSTANTIATE(std::string);

}  // namespace shardwell
