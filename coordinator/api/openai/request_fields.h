// Reads the kinds of field that the requests to generate and those to pool have in common.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_REQUEST_FIELDS_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_REQUEST_FIELDS_H_

#include <initializer_list>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base/json.h"
#include "base/status.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// A JSON key, and the setter of the field that it fills.
template <typename T, typename Message>
using ScalarField = std::pair<const char*, void (std::type_identity_t<Message>::*)(T)>;

// Reads each of `fields` that `body` has. If two keys share a setter, the later one wins.
template <typename T, typename Message>
absl::Status ReadScalars(const Json& body, std::initializer_list<ScalarField<T, Message>> fields,
                         Message& out) {
  for (const auto& [key, set] : fields) {
    if (Find(body, key) == nullptr) continue;
    T value{};
    RETURN_IF_ERROR(ReadField(body, key, &value));
    (out.*set)(value);
  }
  return absl::OkStatus();
}

// In these functions, `key` is what errors call the value.
absl::Status ReadTokenIds(const Json& list, std::string_view key,
                          google::protobuf::RepeatedField<int64_t>& out);

// Returns whether `value` is written as a list of prompts, and not as one text or list of token
// ids.
bool IsPromptList(const Json& value);
// Reads a text, a list of token ids, or a list of either.
absl::Status ReadPromptList(const Json& value, std::string_view key,
                            google::protobuf::RepeatedPtrField<v1::Prompt>& out);

// Returns the `truncation_side` of `body`, if it has one.
absl::StatusOr<std::optional<v1::TruncationSide>> ReadTruncationSide(const Json& body);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_REQUEST_FIELDS_H_
