#include "coordinator/api/openai/request_fields.h"

#include <span>

namespace shardwell {

absl::Status ReadTokenIds(const Json& list, std::string_view key,
                          google::protobuf::RepeatedField<int64_t>& out) {
  if (!list.is_array()) return InvalidField(key, "must be a list of token ids");
  for (const Json& id : list.get_array()) RETURN_IF_ERROR(ReadValue(id, key, out.Add()));
  return absl::OkStatus();
}

bool IsPromptList(const Json& value) {
  return value.is_array() && !IsEmpty(value) && !value.at(0).is_number();
}

absl::Status ReadPromptList(const Json& value, std::string_view key,
                            google::protobuf::RepeatedPtrField<v1::Prompt>& out) {
  for (const Json& entry : IsPromptList(value) ? AsList(value) : std::span(&value, 1)) {
    v1::Prompt& added = *out.Add();
    RETURN_IF_ERROR(entry.is_array() ? ReadTokenIds(entry, key, *added.mutable_token_ids())
                                     : ReadValue(entry, key, added.mutable_text()));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<v1::TruncationSide>> ReadTruncationSide(const Json& body) {
  const Json* side = Find(body, "truncation_side");
  if (side == nullptr) return std::nullopt;
  if (*side == "left") return v1::TRUNCATION_SIDE_LEFT;
  if (*side == "right") return v1::TRUNCATION_SIDE_RIGHT;
  return InvalidField("truncation_side", R"(must be "left" or "right")");
}

}  // namespace shardwell
