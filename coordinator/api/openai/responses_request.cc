// Reads the items of `input` as a chat's messages, and the settings that a chat names differently.
#include "coordinator/api/openai/responses_request.h"

#include <string_view>
#include <utility>

#include "base/status.h"
#include "coordinator/api/openai/chat_translation.h"

namespace shardwell {
namespace {

constexpr std::string_view kStateless =
    ", since this server stores nothing; send the whole conversation in `input`";

absl::Status RefuseUnsupportedFields(const Json& body) {
  RETURN_IF_ERROR(
      RefuseFields(body, {"previous_response_id", "conversation", "prompt"}, kStateless));
  RETURN_IF_ERROR(
      RefuseFields(body, {"background"}, ", since this server stores nothing; use `stream`"));
  RETURN_IF_ERROR(RefuseFields(body, {"context_management", "previous_input_messages"},
                               "; send in `input` what the model should see"));
  for (const Json& entry : AsList(MemberOrNull(body, "include"))) {
    // The other entries ask for details of built-in tools, of images or of hidden reasoning.
    if (entry == "message.output_text.logprobs")
      return InvalidField("include", "cannot have logprobs here; use /v1/chat/completions");
  }
  const Json* verbosity = Find(MemberOrNull(body, "text"), "verbosity");
  if (verbosity != nullptr && *verbosity != "medium")
    return InvalidField("text.verbosity", "is not supported; ask for it in `instructions`");
  for (const char* key : {"reasoning", "text"}) {
    if (const Json* value = Find(body, key); value != nullptr && !value->is_object())
      return InvalidField(key, "must be an object");
  }
  return absl::OkStatus();
}

std::string RepeatedFields(const Json& body) {
  std::string members;
  for (const auto& [key, absent] : {std::pair{"instructions", "null"},
                                    {"max_output_tokens", "null"},
                                    {"metadata", "{}"},
                                    {"parallel_tool_calls", "true"},
                                    {"reasoning", "null"},
                                    {"temperature", "null"},
                                    {"text", R"({"format":{"type":"text"}})"},
                                    {"tool_choice", R"("auto")"},
                                    {"tools", "[]"},
                                    {"top_p", "null"}}) {
    const Json* value = Find(body, key);
    absl::StrAppend(&members, QuoteJson(key), ":",
                    value != nullptr ? DumpJsonAsParsed(*value) : absent, ",");
  }
  members.shrink_to_fit();
  return members;
}

// Reads the text of a message or of a tool's output, which is a string or a list of parts.
absl::Status ReadParts(const Json& parts, v1::ChatMessage& out, bool is_from_agent = false) {
  AddText("", out);
  for (const Json& part : AsList(parts)) {
    std::string type = "text";
    std::string text;
    RETURN_IF_ERROR(ReadField(part, "type", &type));
    const bool is_text = type == "input_text" || type == "output_text" || type == "text";
    // Between its agents, Codex sends other servers than OpenAI's plain text as encrypted content.
    if (!is_text && type != "refusal" && (!is_from_agent || type != "encrypted_content"))
      return UnsupportedType(type, "this server takes only text");
    RETURN_IF_ERROR(part.is_object() ? RequireField(part, is_text ? "text" : type, &text)
                                     : ReadValue(part, "content", &text));
    AddText(std::move(text), out);
  }
  return absl::OkStatus();
}

absl::Status ReadMessageItem(const Json& item, v1::Chat& out) {
  std::string role;
  RETURN_IF_ERROR(RequireField(item, "role", &role));
  if (Find(item, "tool_calls") != nullptr || Find(item, "tool_call_id") != nullptr) {
    return Invalid(
        "a message cannot have `tool_calls` or `tool_call_id` here; use items of the types "
        "function_call and function_call_output");
  }
  return ReadParts(MemberOrNull(item, "content"),
                   role == "assistant" ? AssistantTurn(out) : AddMessage(role, out));
}

// Reads a reasoning item's text, or else its summary. Another server's `encrypted_content` cannot
// be read, and is left out.
absl::Status ReadReasoningItem(const Json& item, v1::Chat& out) {
  const Json& content = MemberOrNull(item, "content");
  for (const Json& part : AsList(IsEmpty(content) ? MemberOrNull(item, "summary") : content)) {
    std::string text;
    RETURN_IF_ERROR(RequireField(part, "text", &text));
    if (!text.empty()) AddReasoning(text, AssistantTurn(out));
  }
  return absl::OkStatus();
}

absl::Status ReadCallItem(const Json& item, bool is_custom, v1::Chat& out) {
  v1::ToolCall& call = *AssistantTurn(out).add_tool_calls();
  std::string space;
  std::string name;
  std::string text;
  RETURN_IF_ERROR(RequireField(item, "call_id", call.mutable_id()));
  RETURN_IF_ERROR(ReadField(item, "namespace", &space));
  RETURN_IF_ERROR(RequireField(item, "name", &name));
  RETURN_IF_ERROR(ReadField(item, is_custom ? "input" : "arguments", &text));
  call.set_name(FunctionName(space, name));
  call.set_arguments(is_custom ? ArgumentsOfCustomInput(text) : std::move(text));
  return absl::OkStatus();
}

// Reads one item of `input`. An item that declares more tools adds them to `functions`.
absl::Status ReadItem(const Json& item, ResponsesRequest& out, JsonArray& functions) {
  if (!item.is_object()) return Invalid("an item must be an object");
  v1::Chat& chat = *out.generate.mutable_chat();
  const bool is_bare_id = Find(item, "id") != nullptr && Find(item, "role") == nullptr;
  std::string type = is_bare_id ? "item_reference" : "message";
  RETURN_IF_ERROR(ReadField(item, "type", &type));
  if (type == "message") return ReadMessageItem(item, chat);
  if (type == "agent_message")
    return ReadParts(MemberOrNull(item, "content"), AddMessage("user", chat),
                     /*is_from_agent=*/true);
  if (type == "reasoning") return ReadReasoningItem(item, chat);
  if (type == "function_call" || type == "custom_tool_call")
    return ReadCallItem(item, /*is_custom=*/type != "function_call", chat);
  if (type == "function_call_output" || type == "custom_tool_call_output") {
    v1::ChatMessage& message = AddMessage("tool", chat);
    RETURN_IF_ERROR(RequireField(item, "call_id", message.mutable_tool_call_id()));
    return ReadParts(MemberOrNull(item, "output"), message);
  }
  if (type == "additional_tools")
    return ReadResponsesTools(MemberOrNull(item, "tools"), out.tools, functions);
  return UnsupportedType(type, type == "item_reference"
                                   ? "this server stores nothing, so send the item itself"
                                   : "send messages, reasoning, and calls with their outputs");
}

absl::Status ReadInput(const Json& input, ResponsesRequest& out, JsonArray& functions) {
  v1::Chat& chat = *out.generate.mutable_chat();
  if (input.is_string()) return ReadParts(input, AddMessage("user", chat));
  if (!input.is_array()) return InvalidField("input", "must be a string or a list of items");
  int index = 0;
  for (const Json& item : input.get_array()) {
    if (const absl::Status read = ReadItem(item, out, functions); !read.ok())
      return AnnotateField(read, absl::StrCat("input[", index, "]"));
    ++index;
  }
  // As in vLLM, the answer continues an assistant's last message if that is marked as unfinished.
  if (IsEmpty(input)) return absl::OkStatus();
  const Json& last = input.get_array().back();
  const Json& status = MemberOrNull(last, "status");
  if (MemberOrNull(last, "role") == "assistant" &&
      (status == "incomplete" || status == "in_progress")) {
    chat.set_continue_final_message(true);
  }
  return absl::OkStatus();
}

// Reads `instructions`, `input`, `tools` and `tool_choice`.
absl::Status ReadConversation(const Json& fields, ResponsesRequest& out) {
  v1::Chat& chat = *out.generate.mutable_chat();
  std::string instructions;
  RETURN_IF_ERROR(ReadField(fields, "instructions", &instructions));
  if (!instructions.empty()) AddText(std::move(instructions), AddMessage("system", chat));
  JsonArray functions;
  RETURN_IF_ERROR(ReadResponsesTools(MemberOrNull(fields, "tools"), out.tools, functions));
  RETURN_IF_ERROR(ReadInput(MemberOrNull(fields, "input"), out, functions));
  if (!functions.empty()) chat.set_tools_json(DumpJsonAsParsed(std::move(functions)));
  return AnnotateField(
      ReadResponsesToolChoice(MemberOrNull(fields, "tool_choice"), out.tools, chat), "tool_choice");
}

}  // namespace

absl::StatusOr<ResponsesRequest> ParseResponsesRequest(Json body) {
  RETURN_IF_ERROR(RefuseUnsupportedFields(body));
  std::string repeated_fields = RepeatedFields(body);
  const Json own = TakeMembers(body, {"input", "instructions", "max_output_tokens", "metadata",
                                      "reasoning", "text", "tool_choice", "tools"});
  if (const Json* effort = Find(MemberOrNull(own, "reasoning"), "effort"))
    body.get_object()["reasoning_effort"] = *effort;
  ASSIGN_OR_RETURN(OpenAiRequest common, ParseChatFields(std::move(body)));
  ResponsesRequest request{std::move(common), /*tools=*/{}, std::move(repeated_fields)};
  if (const Json* limit = Find(own, "max_output_tokens")) {
    int tokens = 0;
    RETURN_IF_ERROR(ReadValue(*limit, "max_output_tokens", &tokens));
    request.generate.set_max_tokens(tokens);
  }
  RETURN_IF_ERROR(AnnotateField(ReadFlatFormat(MemberOrNull(MemberOrNull(own, "text"), "format"),
                                               *request.generate.mutable_output_format()),
                                "text.format"));
  RETURN_IF_ERROR(ReadConversation(own, request));
  return request;
}

}  // namespace shardwell
