// Converts a conversation to the variables that transformers passes to a chat template.
#include "text/chat/chat_template.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"
#include "text/chat/jinja/from_json.h"
#include "text/chat/jinja/strings.h"

namespace shardwell {
namespace {

using jinja::List;
using jinja::Pairs;
using jinja::Value;

// As in transformers, this is appended to a message that is to be continued, and the rendered text
// is cut where it appears.
constexpr std::string_view kContinueMark = "CONTINUE_FINAL_MESSAGE_TAG ";

// The strings that every message repeats. Sharing them saves an allocation for each use.
struct Names {
  Value arguments = "arguments";
  Value content = "content";
  Value function = "function";
  Value id = "id";
  Value name = "name";
  Value role = "role";
  Value text = "text";
  Value type = "type";
};

// Templates expect the arguments as a dict. Arguments that are not valid JSON stay a string.
Value ToJinjaValue(const ChatMessage::Call& call, const Names& names) {
  const absl::StatusOr<Value> parsed =
      jinja::FromJson(call.arguments.empty() ? std::string_view("{}") : call.arguments);
  const Value arguments = parsed.ok() ? *parsed : Value(call.arguments);
  return Pairs{{names.id, call.id},
               {names.type, names.function},
               {names.function, Pairs{{names.name, call.name}, {names.arguments, arguments}}}};
}

Value ToJinjaValue(const ChatMessage& message, const Names& names) {
  List parts;
  for (const std::string& part : message.parts)
    parts.emplace_back(Pairs{{names.type, names.text}, {names.text, part}});
  const Value content = !parts.empty()    ? Value(std::move(parts))
                        : message.content ? Value(*message.content)
                                          : nullptr;
  Pairs pairs = {{names.role, message.role}, {names.content, content}};
  if (message.name) pairs.emplace_back(names.name, *message.name);
  if (message.call_id) pairs.emplace_back("tool_call_id", *message.call_id);
  if (message.reasoning) {
    const Value reasoning = *message.reasoning;
    for (const char* key : {"reasoning", "reasoning_content"}) pairs.emplace_back(key, reasoning);
  }
  List calls;
  for (const ChatMessage::Call& call : message.calls) calls.push_back(ToJinjaValue(call, names));
  if (!calls.empty()) pairs.emplace_back("tool_calls", std::move(calls));
  return pairs;
}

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

// Returns a conversation that templates accept, in which a message of `role` has two parts.
// Mistral's templates require a call id of nine characters.
Conversation MakePartsProbe(const std::string& role) {
  const ChatMessage user{"user", "u"};
  const ChatMessage probe{.role = role, .parts = {"first-part", "second-part"}};
  if (role == "user") return {{probe}};
  if (role == "assistant") return {{user, probe, user}};
  if (role != "tool") return {{probe, user}};
  Conversation conversation{
      {user, {.role = "assistant", .content = "", .calls = {{"123456789", "f", "{}"}}}, probe}};
  conversation.messages.back().call_id = "123456789";
  return conversation;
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
  Pairs variables = variables_;
  variables.insert(variables.end(), {{"tools", nullptr}, {"documents", nullptr}});
  for (const char* role : {"system", "developer", "user", "assistant", "tool"}) {
    const std::string text = RenderVariant(variant, MakePartsProbe(role), variables).value_or("");
    const auto has = [&text](const char* part) { return absl::StrContains(text, part); };
    // A part in quotes means that the template printed the list itself, as Python or JSON.
    if (has("first-part") && has("second-part") && !has("'second-part'") && !has("\"second-part\""))
      variant.roles_with_parts.insert(role);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ChatTemplate::RenderVariant(const Variant& variant,
                                                        const Conversation& conversation,
                                                        Pairs variables) {
  const Names names;
  List messages;
  messages.reserve(conversation.messages.size());
  for (const ChatMessage& message : conversation.messages)
    messages.push_back(ToJinjaValue(message, names));
  variables.emplace_back("messages", std::move(messages));
  variables.emplace_back("add_generation_prompt", conversation.add_generation_prompt);
  return variant.parsed.Render(variables);
}

absl::StatusOr<std::string> ChatTemplate::Render(Conversation conversation) const {
  Pairs variables = variables_;
  RETURN_IF_ERROR(
      AnnotateField(AddVariables(conversation.variables, variables), "chat_template_kwargs"));
  RETURN_IF_ERROR(AddListVariable("documents", conversation.documents, variables));
  RETURN_IF_ERROR(AddListVariable("tools", conversation.tools, variables));
  // The last variable is `tools`.
  const Variant& variant = variables.back().second.none() ? variants_.front() : variants_.back();
  const bool knows_developer = absl::StrContains(variant.source, "developer");
  std::vector<ChatMessage*> without_content;
  for (ChatMessage& message : conversation.messages) {
    if (message.role == "developer" && !knows_developer) message.role = "system";
    if (!message.parts.empty() && !variant.roles_with_parts.contains(message.role)) {
      message.content = absl::StrJoin(std::exchange(message.parts, {}), "\n");
    }
    if (message.parts.empty() && !message.content) without_content.push_back(&message);
  }
  if (conversation.continue_final_message)
    RETURN_IF_ERROR(AppendContinueMark(conversation.messages.back()));
  absl::StatusOr<std::string> text = RenderVariant(variant, conversation, variables);
  // Some templates fail on a content of none, so try again with empty strings.
  if (!text.ok() && !without_content.empty()) {
    for (ChatMessage* message : without_content) message->content = "";
    text = RenderVariant(variant, conversation, variables);
  }
  RETURN_IF_ERROR(Annotate(text.status(), "the chat template refuses these messages"));
  if (conversation.continue_final_message) return CutAtContinueMark(*text);
  return text;
}

}  // namespace shardwell
