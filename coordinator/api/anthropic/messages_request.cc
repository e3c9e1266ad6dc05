// Reads the tools and the settings of a request. messages_history.cc reads its messages.
#include "coordinator/api/anthropic/messages_request.h"

#include <string>
#include <utility>

#include "base/status.h"
#include "coordinator/api/openai/chat_translation.h"
#include "coordinator/api/served_model.h"

namespace shardwell {
namespace {

// Refuses the edits that would change the prompt. Claude Code always asks for the one about earlier
// thinking, which is left to the chat template.
absl::Status CheckContextEdits(const Json& management) {
  for (const Json& edit : AsList(MemberOrNull(management, "edits"))) {
    std::string type;
    RETURN_IF_ERROR(RequireField(edit, "type", &type));
    if (!type.starts_with("clear_thinking_"))
      return UnsupportedType(type, "send in `messages` what the model should see");
  }
  return absl::OkStatus();
}

absl::StatusOr<Json> ReadTool(const Json& tool) {
  std::string type = "custom";
  std::string name;
  std::string description;
  RETURN_IF_ERROR(ReadField(tool, "type", &type));
  if (type != "custom")
    return UnsupportedType(type, "this server has no built-in tools, so give an `input_schema`");
  RETURN_IF_ERROR(RequireField(tool, "name", &name));
  RETURN_IF_ERROR(ReadField(tool, "description", &description));
  const Json& schema = MemberOrNull(tool, "input_schema");
  if (!schema.is_object()) return InvalidField("input_schema", "must be a JSON schema");
  for (const Json& example : AsList(MemberOrNull(tool, "input_examples")))
    absl::StrAppend(&description, "\nExample: ", DumpJsonAsParsed(example));
  const bool is_described = !description.empty() || Find(tool, "description") != nullptr;
  return FunctionTool(name, is_described ? Json(description) : Json(), schema,
                      MemberOrNull(tool, "strict"));
}

absl::Status ReadTools(const Json& tools, v1::Chat& out) {
  if (IsEmpty(tools)) return absl::OkStatus();
  if (!tools.is_array()) return InvalidField("tools", "must be a list");
  JsonArray functions;
  for (const Json& tool : tools.get_array()) {
    absl::StatusOr<Json> function = ReadTool(tool);
    RETURN_IF_ERROR(
        AnnotateField(function.status(), absl::StrCat("tools[", functions.size(), "]")));
    functions.push_back(*std::move(function));
  }
  out.set_tools_json(DumpJsonAsParsed(std::move(functions)));
  return absl::OkStatus();
}

absl::Status ReadToolChoice(const Json& choice, v1::Chat& out) {
  if (choice.is_null()) return absl::OkStatus();
  std::string type;
  bool only_one_call = false;
  RETURN_IF_ERROR(RequireField(choice, "type", &type));
  RETURN_IF_ERROR(ReadField(choice, "disable_parallel_tool_use", &only_one_call));
  if (only_one_call) out.set_parallel_tool_calls(false);
  if (type == "tool") {
    RETURN_IF_ERROR(ReadField(choice, "name", out.mutable_tool_name()));
    if (out.tool_name().empty()) return InvalidField("name", "is missing");
  } else if (type == "any" || type == "none") {
    out.set_tool_choice(type == "any" ? v1::TOOL_CHOICE_REQUIRED : v1::TOOL_CHOICE_NONE);
  } else if (type != "auto") {
    return UnsupportedType(type, "use auto, any, tool or none");
  }
  return absl::OkStatus();
}

// Sets the fields of a chat completion that switch reasoning on or off, in `chat_fields`.
absl::Status TranslateThinking(const Json& thinking, JsonObject& chat_fields) {
  if (thinking.is_null()) return absl::OkStatus();
  std::string type;
  RETURN_IF_ERROR(RequireField(thinking, "type", &type));
  if (type == "disabled" || type == "between_tools") {
    chat_fields["reasoning_effort"] = "none";
  } else if (type == "enabled" || type == "adaptive") {
    Json& variables = chat_fields["chat_template_kwargs"];
    if (variables.is_null()) variables.emplace_object();
    if (variables.is_object()) variables.get_object().emplace("enable_thinking", true);
  } else {
    return UnsupportedType(type, "use enabled, adaptive or disabled");
  }
  return absl::OkStatus();
}

// Reads `thinking.budget_tokens`. A model that does not reason keeps within any budget.
absl::Status ReadThinkingBudget(const Json& thinking, const ServedModel& model,
                                v1::GenerateRequest& out) {
  if (MemberOrNull(thinking, "type") != "enabled") return absl::OkStatus();
  int budget = 0;
  RETURN_IF_ERROR(RequireField(thinking, "budget_tokens", &budget));
  if (budget < 0) return InvalidField("budget_tokens", "must not be negative");
  if (model.answer_format.reasoning != nullptr) out.set_thinking_token_budget(budget);
  return absl::OkStatus();
}

// Reads `stop_sequences`, and the format of the output from either of its two places.
absl::Status ReadStopsAndFormat(const Json& fields, v1::GenerateRequest& out) {
  for (const Json& stop : AsList(MemberOrNull(fields, "stop_sequences")))
    RETURN_IF_ERROR(ReadValue(stop, "stop_sequences", out.add_stop()));
  v1::OutputFormat& format = *out.mutable_output_format();
  RETURN_IF_ERROR(AnnotateField(ReadFlatFormat(MemberOrNull(fields, "output_format"), format),
                                "output_format"));
  return AnnotateField(
      ReadFlatFormat(MemberOrNull(MemberOrNull(fields, "output_config"), "format"), format),
      "output_config.format");
}

}  // namespace

absl::StatusOr<OpenAiRequest> ParseMessagesRequest(Json body, const ServedModel& model) {
  RETURN_IF_ERROR(
      RefuseFields(body, {"container", "mcp_servers"}, ", since this server runs no tools itself"));
  const Json own =
      TakeMembers(body, {"context_management", "messages", "output_config", "output_format",
                         "stop_sequences", "system", "thinking", "tool_choice", "tools"});
  RETURN_IF_ERROR(AnnotateField(CheckContextEdits(MemberOrNull(own, "context_management")),
                                "context_management"));
  const Json& config = MemberOrNull(own, "output_config");
  if (!config.is_null() && !config.is_object())
    return InvalidField("output_config", "must be an object");
  if (const Json* effort = Find(config, "effort")) body.get_object()["reasoning_effort"] = *effort;
  const Json& thinking = MemberOrNull(own, "thinking");
  RETURN_IF_ERROR(AnnotateField(TranslateThinking(thinking, body.get_object()), "thinking"));

  ASSIGN_OR_RETURN(OpenAiRequest request, ParseChatFields(std::move(body)));
  RETURN_IF_ERROR(AnnotateField(ReadThinkingBudget(thinking, model, request.generate), "thinking"));
  RETURN_IF_ERROR(ReadStopsAndFormat(own, request.generate));
  v1::Chat& chat = *request.generate.mutable_chat();
  RETURN_IF_ERROR(ReadMessagesHistory(own, chat));
  RETURN_IF_ERROR(ReadTools(MemberOrNull(own, "tools"), chat));
  RETURN_IF_ERROR(
      AnnotateField(ReadToolChoice(MemberOrNull(own, "tool_choice"), chat), "tool_choice"));
  return request;
}

}  // namespace shardwell
