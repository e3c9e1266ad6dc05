// Reads a chat's messages, tools and template variables from OpenAI's JSON. See ReadChat in
// openai_request.h.
#include <string>
#include <utility>

#include "base/status.h"
#include "coordinator/api/openai/openai_request.h"
#include "coordinator/api/openai/request_fields.h"

namespace shardwell {
namespace {

// Reads a message's `content`, which is a string or a list of parts. A part of type "thinking"
// becomes the message's reasoning.
absl::Status ReadContent(const Json& content, v1::ChatMessage& out) {
  if (content.is_string()) return ReadValue(content, "content", out.mutable_content());
  if (!content.is_array())
    return InvalidField("content", "must be a string, a list of parts or null");
  if (IsEmpty(content)) out.set_content("");
  for (const Json& part : content.get_array()) {
    if (part.is_string()) {
      out.add_content_parts(std::string(part.get_string()));
      continue;
    }
    std::string type = "text";
    RETURN_IF_ERROR(ReadField(part, "type", &type));
    if (type != "text" && type != "input_text" && type != "output_text" && type != "refusal" &&
        type != "thinking") {
      return InvalidField("content", "has a part of type `", type.substr(0, 64),
                          "`, and only text is supported");
    }
    // A part holds its text under the key "text" or, for a refusal or thinking, under its type.
    const std::string key = type.ends_with("text") ? "text" : type;
    RETURN_IF_ERROR(RequireField(
        part, key, type == "thinking" ? out.mutable_reasoning() : out.add_content_parts()));
  }
  return absl::OkStatus();
}

absl::Status ReadToolCall(const Json& call, v1::ToolCall& out) {
  const Json* function = Find(call, "function");
  if (function == nullptr) return Invalid("each of `tool_calls` must have a `function`");
  RETURN_IF_ERROR(ReadField(call, "id", out.mutable_id()));
  RETURN_IF_ERROR(RequireField(*function, "name", out.mutable_name()));
  // Some clients send the arguments back as an object, and not as its text.
  const Json* arguments = Find(*function, "arguments");
  if (arguments == nullptr || arguments->is_string())
    return ReadField(*function, "arguments", out.mutable_arguments());
  out.set_arguments(DumpJsonAsParsed(*arguments));
  return absl::OkStatus();
}

absl::Status ReadMessage(const Json& message, v1::ChatMessage& out) {
  RETURN_IF_ERROR(RequireField(message, "role", out.mutable_role()));
  if (const Json* content = Find(message, "content")) RETURN_IF_ERROR(ReadContent(*content, out));
  using Message = v1::ChatMessage;
  for (const auto& [key, field] : {std::pair{"name", &Message::mutable_name},
                                   {"tool_call_id", &Message::mutable_tool_call_id},
                                   {"reasoning_content", &Message::mutable_reasoning},
                                   {"reasoning", &Message::mutable_reasoning}}) {
    if (const Json* value = Find(message, key))
      RETURN_IF_ERROR(ReadValue(*value, key, (out.*field)()));
  }
  if (Find(message, "function_call") != nullptr)
    return InvalidField("function_call", "is not supported; use `tool_calls`");
  const Json* calls = Find(message, "tool_calls");
  if (calls == nullptr) return absl::OkStatus();
  if (!calls->is_array()) return InvalidField("tool_calls", "must be a list");
  for (const Json& call : calls->get_array())
    RETURN_IF_ERROR(ReadToolCall(call, *out.add_tool_calls()));
  return absl::OkStatus();
}

// Reads a `tool_choice` of the type "allowed_tools". Chat completions nest its members and each
// tool's name, and the Responses API does not. Clients mix the two up, so both are read.
absl::Status ReadAllowedTools(const Json& choice, v1::Chat& out) {
  const Json* nested = Find(choice, "allowed_tools");
  const Json& allowed = nested != nullptr ? *nested : choice;
  std::string mode = "auto";
  RETURN_IF_ERROR(ReadField(allowed, "mode", &mode));
  if (mode != "auto" && mode != "required")
    return Invalid(R"(`mode` must be "auto" or "required")");
  const Json& tools = MemberOrNull(allowed, "tools");
  if (!tools.is_array()) return Invalid("`allowed_tools` must have a list of `tools`");
  for (const Json& tool : tools.get_array()) {
    const Json* function = Find(tool, "function");
    RETURN_IF_ERROR(
        RequireField(function != nullptr ? *function : tool, "name", out.add_allowed_tools()));
  }
  if (mode == "required") {
    if (IsEmpty(tools)) return Invalid("a call is required, and `allowed_tools` has no tool");
    out.set_tool_choice(v1::TOOL_CHOICE_REQUIRED);
  } else if (IsEmpty(tools)) {
    out.set_tool_choice(v1::TOOL_CHOICE_NONE);
  }
  return absl::OkStatus();
}

// Reads `tool_choice`, which is one of three words, or an object that names functions.
absl::Status ReadToolChoice(const Json& body, v1::Chat& out) {
  const Json* choice = Find(body, "tool_choice");
  if (choice == nullptr || *choice == "auto") return absl::OkStatus();
  if (*choice == "none" || *choice == "required") {
    out.set_tool_choice(*choice == "none" ? v1::TOOL_CHOICE_NONE : v1::TOOL_CHOICE_REQUIRED);
    return absl::OkStatus();
  }
  if (MemberOrNull(*choice, "type") == "allowed_tools")
    return AnnotateField(ReadAllowedTools(*choice, out), "tool_choice");
  const Json* function = Find(*choice, "function");
  if (function != nullptr) RETURN_IF_ERROR(ReadField(*function, "name", out.mutable_tool_name()));
  if (!out.tool_name().empty()) return absl::OkStatus();
  return InvalidField(
      "tool_choice",
      R"(must be "auto", "none", "required", {"type": "function", "function": {"name": ...}} )"
      R"(or {"type": "allowed_tools", "allowed_tools": {"mode": ..., "tools": [...]}})");
}

// Sets the template's variables from `reasoning_effort` and from `kwargs`, which is
// `chat_template_kwargs` or null. Templates read the effort as either `reasoning_effort` or
// `enable_thinking`, so both are set. `kwargs` overrides them.
absl::Status ReadTemplateVariables(const Json& body, const Json* kwargs, v1::Chat& out) {
  if (kwargs != nullptr && !kwargs->is_object())
    return InvalidField("chat_template_kwargs", "must be an object");
  std::string effort;
  RETURN_IF_ERROR(ReadField(body, "reasoning_effort", &effort));
  if (effort.empty()) {
    if (kwargs != nullptr && !IsEmpty(*kwargs))
      out.set_template_kwargs_json(DumpJsonAsParsed(*kwargs));
    return absl::OkStatus();
  }
  JsonObject variables = {{"reasoning_effort", effort}, {"enable_thinking", effort != "none"}};
  if (kwargs != nullptr) {
    for (const auto& [name, value] : kwargs->get_object()) variables[name] = value;
  }
  out.set_template_kwargs_json(DumpJsonAsParsed(std::move(variables)));
  return absl::OkStatus();
}

// Copies the fields that reach the chat template as JSON. A template prints an integer of any
// length digit by digit, so they come from a second parse of the body, which keeps long integers.
absl::Status ReadTemplateJson(const RequestBody& body, v1::Chat& out) {
  Json reparsed;
  if (Find(body.json, "tools") != nullptr || Find(body.json, "documents") != nullptr ||
      Find(body.json, "chat_template_kwargs") != nullptr) {
    ASSIGN_OR_RETURN(reparsed, ParseJson(body.text, {.keep_long_integers = true}));
  }
  if (const Json* tools = Find(reparsed, "tools")) out.set_tools_json(DumpJsonAsParsed(*tools));
  if (const Json* documents = Find(reparsed, "documents"))
    out.set_documents_json(DumpJsonAsParsed(*documents));
  return ReadTemplateVariables(body.json, Find(reparsed, "chat_template_kwargs"), out);
}

}  // namespace

absl::Status ReadChat(const RequestBody& body, v1::Chat& out) {
  const Json* messages = Find(body.json, "messages");
  if (messages == nullptr || !messages->is_array())
    return InvalidField("messages", "must be a list of messages");
  if (Find(body.json, "chat_template") != nullptr)
    return InvalidField("chat_template",
                        "is not supported in a request; start the server with --chat-template");
  for (const Json& message : messages->get_array()) {
    if (const absl::Status read = ReadMessage(message, *out.add_messages()); !read.ok()) {
      return AnnotateField(read, absl::StrCat("messages[", out.messages_size() - 1, "]"));
    }
  }
  using Chat = v1::Chat;
  RETURN_IF_ERROR(ReadScalars<bool>(body.json,
                                    {{"parallel_tool_calls", &Chat::set_parallel_tool_calls},
                                     {"add_generation_prompt", &Chat::set_add_generation_prompt},
                                     {"continue_final_message", &Chat::set_continue_final_message}},
                                    out));
  RETURN_IF_ERROR(ReadToolChoice(body.json, out));
  return ReadTemplateJson(body, out);
}

}  // namespace shardwell
