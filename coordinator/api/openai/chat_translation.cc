// Builds a chat's messages and tools, and reads its other fields with ParseChatRequest.
#include "coordinator/api/openai/chat_translation.h"

#include <utility>

#include "base/status.h"
#include "coordinator/api/openai/unsupported_fields.h"

namespace shardwell {

Json TakeMembers(Json& body, std::initializer_list<std::string_view> keys) {
  JsonObject taken;
  for (const std::string_view key : keys) {
    if (Json* value = body.get_object().if_contains(key)) taken[key] = std::move(*value);
    body.get_object().erase(key);
  }
  return taken;
}

absl::Status RefuseFields(const Json& body, std::initializer_list<std::string_view> keys,
                          std::string_view why) {
  for (const std::string_view key : keys) {
    const Json& value = MemberOrNull(body, key);
    if (AsksForNothing(value) || value == 0) continue;
    return InvalidField(key, "is not supported", why);
  }
  return absl::OkStatus();
}

absl::Status UnsupportedType(std::string_view type, std::string_view why) {
  constexpr size_t kMaxQuotedBytes = 64;
  return Invalid("the type `", type.substr(0, kMaxQuotedBytes), "` is not supported; ", why);
}

absl::StatusOr<OpenAiRequest> ParseChatFields(Json body) {
  constexpr std::string_view kRemedy = " here; use /v1/chat/completions";
  RETURN_IF_ERROR(RefuseFields(body, {"logprobs", "top_logprobs", "return_token_ids"}, kRemedy));
  if (Find(body, "prompt_logprobs") != nullptr)
    return InvalidField("prompt_logprobs", "is not supported", kRemedy);
  if (const Json* n = Find(body, "n"); n != nullptr && !JsonEquals(*n, 1))
    return InvalidField("n", "must be 1", kRemedy);
  body.get_object()["messages"].emplace_array();
  const std::string text = DumpJsonAsParsed(body);
  return ParseChatRequest({std::move(body), text});
}

v1::ChatMessage& AddMessage(std::string_view role, v1::Chat& chat) {
  v1::ChatMessage& message = *chat.add_messages();
  message.set_role(role);
  return message;
}

v1::ChatMessage& AssistantTurn(v1::Chat& chat) {
  const bool is_open = !chat.messages().empty() && chat.messages().rbegin()->role() == "assistant";
  return is_open ? *chat.mutable_messages()->rbegin() : AddMessage("assistant", chat);
}

void AddText(std::string text, v1::ChatMessage& message) {
  if (message.content().empty() && message.content_parts().empty())
    return message.set_content(std::move(text));
  if (text.empty()) return;
  if (message.has_content()) message.add_content_parts(std::move(*message.mutable_content()));
  message.clear_content();
  message.add_content_parts(std::move(text));
}

void AddReasoning(std::string_view text, v1::ChatMessage& message) {
  if (text.empty()) return;
  absl::StrAppend(message.mutable_reasoning(), message.reasoning().empty() ? "" : "\n\n", text);
}

Json FunctionTool(std::string_view name, Json description, Json parameters, Json strict) {
  JsonObject tool = {{"type", "function"}};
  JsonObject& function = tool["function"].emplace_object();
  function["name"] = name;
  if (!description.is_null()) function["description"] = std::move(description);
  if (!parameters.is_null()) function["parameters"] = std::move(parameters);
  if (!strict.is_null()) function["strict"] = std::move(strict);
  return tool;
}

absl::Status ReadFlatFormat(const Json& format, v1::OutputFormat& out) {
  if (IsEmpty(format)) return absl::OkStatus();
  std::string type;
  RETURN_IF_ERROR(RequireField(format, "type", &type));
  if (type == "json_object") out.set_json_object(true);
  if (type == "text" || type == "json_object") return absl::OkStatus();
  if (type != "json_schema") return UnsupportedType(type, "use text, json_object or json_schema");
  const Json* schema = Find(format, "schema");
  if (schema == nullptr) return InvalidField("schema", "is missing");
  if (out.has_json_schema()) return Invalid("give only one kind of output format");
  out.set_json_schema(DumpJsonAsParsed(*schema));
  return absl::OkStatus();
}

}  // namespace shardwell
