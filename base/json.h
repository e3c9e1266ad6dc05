// JSON from outside the process: parsing with a depth limit, and writing that never throws.
#ifndef SHARDWELL_BASE_JSON_H_
#define SHARDWELL_BASE_JSON_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"

namespace shardwell {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;

// Errors give the line and column. A leading UTF-8 byte order mark is skipped.
absl::StatusOr<Json> ParseJson(std::string_view text);

// Reads a file that holds one JSON object. Errors name the path.
absl::StatusOr<Json> ReadJsonObject(const std::string& path, size_t max_bytes);

// Bytes that are not UTF-8 are written as U+FFFD. `indent` below zero gives one line.
std::string DumpJson(const Json& value, int indent = -1);

// The member `key` of `object`; nullptr if it is absent or null, or if `object` is no object.
const Json* Find(const Json& object, std::string_view key);

// The text of a member, or of each element, of JSON that ParseJson has accepted. Unlike a Json, it
// keeps the order of keys. Empty if the member is absent or null, or if `text` is of another kind.
std::string_view RawMember(std::string_view text, std::string_view key);
std::vector<std::string_view> RawElements(std::string_view text);

// Reads member `key` into `*out`, which is left alone if the member is absent or null. A value of
// another type, or out of T's range, is an error that names the key. T is one of bool, int,
// int64_t, uint64_t, float, double and std::string.
template <typename T>
absl::Status ReadField(const Json& object, std::string_view key, T* out);

// As ReadField, but the member must be there.
template <typename T>
absl::Status RequireField(const Json& object, std::string_view key, T* out) {
  if (Find(object, key) == nullptr) {
    return absl::InvalidArgumentError("`" + std::string(key) + "` is missing");
  }
  return ReadField(object, key, out);
}

// As ReadField, for a value in hand. `name` is for the error message.
template <typename T>
absl::Status ReadValue(const Json& value, std::string_view name, T* out);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_JSON_H_
