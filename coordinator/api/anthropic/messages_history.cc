// Reads Anthropic's content blocks as a chat's messages. See ReadMessagesHistory in
// messages_request.h.
#include <string>
#include <string_view>
#include <utility>

#include "base/status.h"
#include "coordinator/api/anthropic/messages_request.h"
#include "coordinator/api/openai/chat_translation.h"

namespace shardwell {
namespace {

// Claude Code begins its system prompt with a block that starts like this. The block is meant for
// Anthropic's servers, and differs in each request, so it would defeat the prompt cache.
constexpr std::string_view kBillingHeader = "x-anthropic-billing-header";

// Returns the text of a text block, or of a string that stands for one.
absl::StatusOr<std::string> ReadText(const Json& block) {
  std::string text;
  if (block.is_string() && ReadValue(block, "content", &text).ok()) return text;
  if (!block.is_object()) return Invalid("content must be a string or a list of blocks");
  std::string type;
  RETURN_IF_ERROR(RequireField(block, "type", &type));
  // A search for tools returns references to those that it found. The prompt shows every tool.
  if (type != "text" && type != "tool_reference")
    return UnsupportedType(type, "send text, thinking, and the use and results of your own tools");
  RETURN_IF_ERROR(RequireField(block, type == "text" ? "text" : "tool_name", &text));
  return text;
}

absl::Status ReadSystem(const Json& content, v1::Chat& out) {
  v1::ChatMessage* message = nullptr;
  for (const Json& block : AsList(content)) {
    ASSIGN_OR_RETURN(std::string text, ReadText(block));
    // The header is one line. A proxy may have joined the blocks after it to the same text.
    if (text.starts_with(kBillingHeader)) {
      const size_t end = text.find('\n');
      text.erase(0, text.find_first_not_of('\n', end));
    }
    if (text.empty()) continue;
    if (message == nullptr) message = &AddMessage("system", out);
    AddText(std::move(text), *message);
  }
  return absl::OkStatus();
}

// Chat templates have no place for `is_error`, so the result's text says it.
absl::Status ReadToolResult(const Json& block, v1::Chat& out) {
  v1::ChatMessage& message = AddMessage("tool", out);
  RETURN_IF_ERROR(RequireField(block, "tool_use_id", message.mutable_tool_call_id()));
  message.set_content("");
  for (const Json& part : AsList(MemberOrNull(block, "content"))) {
    ASSIGN_OR_RETURN(std::string text, ReadText(part));
    AddText(std::move(text), message);
  }
  bool is_error = false;
  RETURN_IF_ERROR(ReadField(block, "is_error", &is_error));
  if (is_error) {
    (message.has_content() ? message.mutable_content() : message.mutable_content_parts(0))
        ->insert(0, "Error: ");
  }
  return absl::OkStatus();
}

// Templates expect the results of calls directly after the calls, so any text follows them.
absl::Status ReadUser(const Json& content, v1::Chat& out) {
  v1::ChatMessage user;
  user.set_role("user");
  if (IsEmpty(content)) user.set_content("");
  for (const Json& block : AsList(content)) {
    if (MemberOrNull(block, "type") == "tool_result") {
      RETURN_IF_ERROR(ReadToolResult(block, out));
      continue;
    }
    ASSIGN_OR_RETURN(std::string text, ReadText(block));
    AddText(std::move(text), user);
  }
  if (user.has_content() || !user.content_parts().empty()) *out.add_messages() = std::move(user);
  return absl::OkStatus();
}

absl::Status ReadToolUse(const Json& block, v1::ToolCall& out) {
  RETURN_IF_ERROR(RequireField(block, "id", out.mutable_id()));
  RETURN_IF_ERROR(RequireField(block, "name", out.mutable_name()));
  const Json* input = Find(block, "input");
  if (input != nullptr && !input->is_object()) return InvalidField("input", "must be an object");
  out.set_arguments(input != nullptr ? DumpJsonAsParsed(*input) : "{}");
  return absl::OkStatus();
}

absl::Status ReadAssistant(const Json& content, v1::ChatMessage& out) {
  for (const Json& block : AsList(content)) {
    const Json& type = MemberOrNull(block, "type");
    std::string text;
    if (type == "tool_use") {
      RETURN_IF_ERROR(ReadToolUse(block, *out.add_tool_calls()));
    } else if (type == "thinking") {
      RETURN_IF_ERROR(ReadField(block, "thinking", &text));
      AddReasoning(text, out);
    } else if (type != "redacted_thinking") {  // Only Anthropic's servers can read such a block.
      ASSIGN_OR_RETURN(text, ReadText(block));
      AddText(std::move(text), out);
    }
  }
  return absl::OkStatus();
}

absl::Status ReadMessage(const Json& message, v1::Chat& out) {
  std::string role;
  RETURN_IF_ERROR(RequireField(message, "role", &role));
  const Json* content = Find(message, "content");
  if (content == nullptr) return InvalidField("content", "is missing");
  if (role == "user") return ReadUser(*content, out);
  if (role == "assistant") return ReadAssistant(*content, AssistantTurn(out));
  if (role == "system") return ReadSystem(*content, out);
  return InvalidField("role", "must be user, assistant or system");
}

// Makes the answer continue the last message, if that is the assistant's and has only text. An
// empty one asks for an ordinary answer.
void ApplyPrefill(v1::Chat& chat) {
  if (chat.messages().empty()) return;
  const v1::ChatMessage& last = *chat.messages().rbegin();
  if (last.role() != "assistant" || !last.tool_calls().empty()) return;
  if (!last.content().empty() || !last.content_parts().empty()) {
    chat.set_continue_final_message(true);
  } else {
    chat.mutable_messages()->RemoveLast();
  }
}

}  // namespace

absl::Status ReadMessagesHistory(const Json& body, v1::Chat& out) {
  RETURN_IF_ERROR(AnnotateField(ReadSystem(MemberOrNull(body, "system"), out), "system"));
  const Json& messages = MemberOrNull(body, "messages");
  if (!messages.is_array()) return InvalidField("messages", "must be a list of messages");
  int index = 0;
  for (const Json& message : messages.get_array()) {
    if (const absl::Status read = ReadMessage(message, out); !read.ok())
      return AnnotateField(read, absl::StrCat("messages[", index, "]"));
    ++index;
  }
  ApplyPrefill(out);
  return absl::OkStatus();
}

}  // namespace shardwell
