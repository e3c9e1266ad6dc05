// Parses, reads and writes JSON, on top of Boost.JSON. Boost's own accessors throw or assert on a
// value of the wrong kind; the functions here take any value, and so suit input from outside.
#ifndef SHARDWELL_BASE_JSON_H_
#define SHARDWELL_BASE_JSON_H_

#include <boost/json/value.hpp>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"

namespace shardwell {

inline constexpr int kMaxJsonDepth = 64;

struct JsonParseOptions {
  // Refuses two things that Python's json module writes and the standard lacks: numbers that are
  // not finite (Infinity, -Infinity, NaN), and half a surrogate pair, which otherwise reads as
  // U+FFFD.
  bool strict = false;
  // Keeps the digits of an integer that does not fit 64 bits, which is otherwise rounded to a
  // double. Only LongIntegerDigits and DumpJsonAsParsed understand such a value.
  bool keep_long_integers = false;
};

// Parses one JSON value. A leading UTF-8 byte order mark is skipped, and a repeated key keeps its
// first place and its last value. A syntax error gives the line and column.
absl::StatusOr<Json> ParseJson(std::string_view text, JsonParseOptions options = {});

// Returns the sign and digits of `value` if it is an integer that `keep_long_integers` kept.
std::optional<std::string_view> LongIntegerDigits(const Json& value);

// Reads a file that holds one JSON object. Errors name the path.
absl::StatusOr<Json> ReadJsonObject(const std::string& path, size_t max_bytes);

// Writes standard JSON on one line, with sorted keys, so that equal values give equal bytes. A
// double has the fewest digits that read back the same, or is null if it is not finite. Bytes that
// are not UTF-8 are written as U+FFFD.
std::string DumpJson(const Json& value);

// Writes like DumpJson, but so that ParseJson reads the same value back: keys keep their order,
// long integers their digits, and numbers that are not finite are spelled as in Python.
std::string DumpJsonAsParsed(const Json& value);

// Writes `text` as a JSON string.
std::string QuoteJson(std::string_view text);

// Returns the member `key`, or nullptr if it is absent or null, or if `object` is no object.
const Json* Find(const Json& object, std::string_view key);

// Returns the member `key`, or a null value where Find returns nullptr.
const Json& MemberOrNull(const Json& object, std::string_view key);

// Returns whether `object` is an object that has the member `key`, even if that is null.
bool HasMember(const Json& object, std::string_view key);

// Returns the members in the order of their keys, so that the result of a loop does not depend on
// how the object was written. A value that is no object has none.
std::vector<std::pair<std::string_view, const Json*>> SortedMembers(const Json& object);

// Views a value as a list: an array gives its elements, null nothing, and any other value itself.
std::span<const Json> AsList(const Json& value);

// Returns whether `value` is null, [] or {}.
bool IsEmpty(const Json& value);

// Compares like operator==, except that numbers are compared by value, so that 1 equals 1.0.
bool JsonEquals(const Json& a, const Json& b);

// Returns "null", "boolean", "number", "string", "array" or "object", as JSON Schema names them.
std::string_view JsonTypeName(const Json& value);

// Reads member `key` into `*out`, which is left alone if the member is absent or null. A value of
// another type, or one that is out of T's range or not finite, is an error that names the key. T is
// one of bool, int, int64_t, uint64_t, float, double and std::string.
template <typename T>
absl::Status ReadField(const Json& object, std::string_view key, T* out);

// Reads like ReadField, but the member must be there.
template <typename T>
absl::Status RequireField(const Json& object, std::string_view key, T* out);

// Reads like ReadField, from a value in hand. Errors call the value `name`.
template <typename T>
absl::Status ReadValue(const Json& value, std::string_view name, T* out);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_JSON_H_
