// Renders a conversation as a prompt, with a checkpoint's Jinja chat template.
#ifndef SHARDWELL_TEXT_CHAT_CHAT_TEMPLATE_H_
#define SHARDWELL_TEXT_CHAT_CHAT_TEMPLATE_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/chat/chat_message.h"
#include "text/chat/history_repairs.h"
#include "text/chat/jinja/template.h"
#include "text/chat/tool_repairs.h"

namespace shardwell {

// The input of a chat template. All text must be valid UTF-8.
struct Conversation {
  std::vector<ChatMessage> messages;
  // Each of these three is JSON text or empty. `tools` and `documents` are lists, and `variables`
  // is the object `chat_template_kwargs`.
  std::string_view tools;
  std::string_view documents;
  std::string_view variables;
  bool add_generation_prompt = true;
  // Whether the prompt ends inside the last message, so that the model continues it.
  bool continue_final_message = false;
  // Whether the model knows only the efforts low, medium and high. Any other that clients send as
  // the variable `reasoning_effort` then becomes the nearest of those.
  bool has_three_efforts = false;
  // Whether the messages get the template's HistoryRepairs. Those are for the roles of a chat, and
  // not for a reranker's "query" and "document".
  bool repairs_history = true;
};

// A chat template that gives the same text as transformers' apply_chat_template. Where that would
// fail, lose a message or print a Python value, the messages first get HistoryRepairs. Thread-safe.
class ChatTemplate {
 public:
  // The texts from which a template is loaded. Each may be empty.
  struct Files {
    // The text of each special token, by its name, such as `bos_token`.
    std::map<std::string, std::string> special_tokens;
    // The source of the default template.
    std::string main;
    // The source of a separate template for conversations that have tools.
    std::string tool_use;
    // The JSON object from --default-chat-template-kwargs.
    std::string default_variables;
  };

  // Parses the templates. Returns NOT_FOUND if there is none.
  static absl::StatusOr<ChatTemplate> Load(Files files);

  // Returns the prompt, or an error if the template refuses the conversation.
  absl::StatusOr<std::string> Render(Conversation conversation) const;

  // Returns the source of the template that renders conversations with tools.
  const std::string& source() const { return variants_.back().source; }

  // Returns whether the prompt tells the model about a conversation's tools.
  bool shows_tools() const { return variants_.back().shows_tools; }

 private:
  // One of the checkpoint's templates.
  struct Variant {
    std::string source;
    jinja::Template parsed;
    HistoryRepairs repairs;
    ToolRepairs tool_repairs;
    bool shows_tools = false;
    // Whether `enable_thinking` must be passed on as `thinking`.
    bool switches_on_thinking = false;
  };

  // Parses a template, and finds out which repairs it needs.
  absl::Status AddVariant(std::string source);

  // The default template, followed by the one for tools if there is one.
  std::vector<Variant> variants_;
  // The variables that every rendering gets: the special tokens and the default variables.
  jinja::Pairs variables_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_CHAT_CHAT_TEMPLATE_H_
