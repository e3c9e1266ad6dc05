// Loads a checkpoint's templates, and gives them the variables that transformers gives them.
#include "text/chat/chat_template.h"

#include <algorithm>
#include <initializer_list>
#include <ranges>
#include <utility>

#include "absl/strings/match.h"
#include "base/json.h"
#include "base/status.h"
#include "text/chat/jinja/from_json.h"
#include "text/chat/jinja/strings.h"
#include "text/chat/render_messages.h"
#include "text/chat/template_probes.h"

namespace shardwell {
namespace {

using jinja::Pairs;
using jinja::Value;

// As in transformers, this is appended to a message that is to be continued, and the rendered text
// is cut where it appears.
constexpr std::string_view kContinueMark = "CONTINUE_FINAL_MESSAGE_TAG ";

// Appends the members of the JSON object `json` to `variables`. Names that the request's own fields
// set are refused.
absl::Status AddVariables(std::string_view json, Pairs& variables) {
  if (json.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Value given, jinja::FromJson(json));
  if (given.pairs() == nullptr) return Invalid("it must be a JSON object");
  for (const char* name :
       {"messages", "tools", "documents", "add_generation_prompt", "continue_final_message"}) {
    if (given.FindText(name) != nullptr)
      return InvalidField(name, "is a field of the request, and cannot be set here");
  }
  variables.insert(variables.end(), given.pairs()->begin(), given.pairs()->end());
  return absl::OkStatus();
}

// Appends the JSON list `json` as the variable `name`. An empty or absent list becomes none.
absl::Status AddListVariable(const char* name, std::string_view json, Pairs& variables) {
  const absl::StatusOr<Value> list = jinja::FromJson(json.empty() ? "[]" : json);
  RETURN_IF_ERROR(AnnotateField(list.status(), name));
  if (list->list() == nullptr) return InvalidField(name, "must be a list");
  variables.emplace_back(name, list->truthy() ? *list : nullptr);
  return absl::OkStatus();
}

// Returns the value that was last given to any of the variables `names`, or an undefined one.
Value LastValueOf(const Pairs& variables, std::initializer_list<std::string_view> names) {
  for (const auto& [name, value] : std::views::reverse(variables)) {
    if (std::ranges::count(names, *name.text()) > 0) return value;
  }
  return {};
}

void LimitToThreeEfforts(Pairs& variables) {
  const Value given = LastValueOf(variables, {"reasoning_effort"});
  const std::string effort = given.text() != nullptr ? *given.text() : "";
  if (effort == "none" || effort == "minimal") variables.emplace_back("reasoning_effort", "low");
  if (effort == "xhigh" || effort == "max") variables.emplace_back("reasoning_effort", "high");
}

absl::Status AppendContinueMark(ChatMessage& last) {
  if (last.parts.empty() && !last.content)
    return InvalidField("continue_final_message", "needs a last message that has content");
  (last.parts.empty() ? *last.content : last.parts.back()) += kContinueMark;
  return absl::OkStatus();
}

// Returns the text before the last kContinueMark. If the template trimmed the mark's trailing
// space, the message's own trailing white space is trimmed too.
absl::StatusOr<std::string> CutAtContinueMark(std::string_view text) {
  const size_t at = text.rfind(kContinueMark.substr(0, kContinueMark.size() - 1));
  if (at == std::string_view::npos)
    return Invalid("the chat template leaves out the message that is to be continued");
  const bool was_trimmed = !text.substr(at).starts_with(kContinueMark);
  return std::string(was_trimmed ? jinja::StripRight(text.substr(0, at)) : text.substr(0, at));
}

}  // namespace

absl::StatusOr<ChatTemplate> ChatTemplate::Load(Files files) {
  ChatTemplate loaded;
  for (const auto& [name, text] : files.special_tokens) loaded.variables_.emplace_back(name, text);
  RETURN_IF_ERROR(Annotate(AddVariables(files.default_variables, loaded.variables_),
                           "--default-chat-template-kwargs"));
  if (files.main.empty()) return absl::NotFoundError("the model has no chat template");
  RETURN_IF_ERROR(loaded.AddVariant(std::move(files.main)));
  if (!files.tool_use.empty()) RETURN_IF_ERROR(loaded.AddVariant(std::move(files.tool_use)));
  return loaded;
}

absl::Status ChatTemplate::AddVariant(std::string source) {
  absl::StatusOr<jinja::Template> parsed = jinja::Template::Parse(source);
  RETURN_IF_ERROR(Annotate(parsed.status(), "the chat template"));
  Variant& variant = variants_.emplace_back(std::move(source), *std::move(parsed));
  variant.shows_tools = ShowsTools(variant.parsed, variables_);
  variant.repairs = ChooseRepairs(variant.parsed, variables_, variant.shows_tools);
  variant.repairs.developer_as_system |= !absl::StrContains(variant.source, "developer");
  if (variant.shows_tools) variant.tool_repairs = ChooseToolRepairs(variant.parsed, variables_);
  variant.switches_on_thinking = SwitchesOnThinking(variant.parsed, variables_);
  return absl::OkStatus();
}

absl::StatusOr<std::string> ChatTemplate::Render(Conversation conversation) const {
  Pairs variables = variables_;
  RETURN_IF_ERROR(
      AnnotateField(AddVariables(conversation.variables, variables), "chat_template_kwargs"));
  RETURN_IF_ERROR(AddListVariable("documents", conversation.documents, variables));
  std::string repaired_tools;
  if (const ToolRepairs& repairs = variants_.back().tool_repairs; repairs.any()) {
    repaired_tools = RepairTools(repairs, conversation.tools);
    conversation.tools = repaired_tools;
  }
  RETURN_IF_ERROR(AddListVariable("tools", conversation.tools, variables));
  // The last variable is `tools`.
  const Variant& variant = variables.back().second.none() ? variants_.front() : variants_.back();
  variables.emplace_back("add_generation_prompt", conversation.add_generation_prompt);
  if (variant.switches_on_thinking)
    variables.emplace_back("thinking", LastValueOf(variables, {"thinking", "enable_thinking"}));
  if (conversation.has_three_efforts) LimitToThreeEfforts(variables);
  if (conversation.continue_final_message)
    RETURN_IF_ERROR(AppendContinueMark(conversation.messages.back()));
  const HistoryRepairs no_repairs;
  const HistoryRepairs& repairs = conversation.repairs_history ? variant.repairs : no_repairs;
  absl::StatusOr<std::string> text = RenderMessages(
      variant.parsed, repairs, std::move(conversation.messages), std::move(variables));
  RETURN_IF_ERROR(Annotate(text.status(), "the chat template refuses these messages"));
  if (conversation.continue_final_message) return CutAtContinueMark(*text);
  return text;
}

}  // namespace shardwell
