// Renders a conversation as a prompt, with a checkpoint's Jinja chat template.
#ifndef SHARDWELL_TEXT_CHAT_CHAT_TEMPLATE_H_
#define SHARDWELL_TEXT_CHAT_CHAT_TEMPLATE_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/chat/jinja/template.h"

namespace shardwell {

// One message of a conversation, with the fields of OpenAI's chat API.
struct ChatMessage {
  // A tool call in an assistant's message. `arguments` is JSON text.
  struct Call {
    std::string id;
    std::string name;
    std::string arguments;
  };

  std::string role;
  std::optional<std::string> content;
  // The texts of a content that is a list of parts. If there are any, they replace `content`.
  std::vector<std::string> parts;
  std::optional<std::string> name;
  std::optional<std::string> reasoning;
  std::vector<Call> calls;
  // In a tool's message, the id of the call that it answers.
  std::optional<std::string> call_id;
};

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
};

// A chat template that gives the same text as transformers' apply_chat_template. Where that would
// fail or print a Python value, a message is first adapted to the template: parts are joined with
// line breaks, absent content becomes empty, and the role `developer` becomes `system`.
// Thread-safe.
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

 private:
  // One of the checkpoint's templates.
  struct Variant {
    std::string source;
    jinja::Template parsed;
    // The roles for which the template can render content that is a list of parts.
    std::set<std::string> roles_with_parts;
  };

  // Parses a template, and finds its `roles_with_parts` by rendering probe conversations.
  absl::Status AddVariant(std::string source);
  // Renders the messages as they are, without adapting them.
  static absl::StatusOr<std::string> RenderVariant(const Variant& variant,
                                                   const Conversation& conversation,
                                                   jinja::Pairs variables);

  // The default template, followed by the one for tools if there is one.
  std::vector<Variant> variants_;
  // The variables that every rendering gets: the special tokens and the default variables.
  jinja::Pairs variables_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_CHAT_CHAT_TEMPLATE_H_
