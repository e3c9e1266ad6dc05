#ifndef SHARDWELL_TEXT_CHAT_CHAT_TEMPLATE_H_
#define SHARDWELL_TEXT_CHAT_CHAT_TEMPLATE_H_

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/chat/jinja/template.h"

namespace shardwell {

struct ChatMessage {
  struct Call {
    std::string id;
    std::string name;
    std::string arguments;  // JSON.
  };

  std::string role;
  std::optional<std::string> content;
  std::vector<std::string> parts;  // In place of `content`.
  std::optional<std::string> name;
  std::optional<std::string> reasoning;
  std::vector<Call> calls;
  std::optional<std::string> call_id;
};

// All text is valid UTF-8.
struct Conversation {
  std::vector<ChatMessage> messages;
  // JSON, or empty: two lists and an object.
  std::string_view tools;
  std::string_view documents;
  std::string_view variables;
  bool add_generation_prompt = true;
  bool continue_final_message = false;
};

// A checkpoint's chat template, giving the text that transformers' apply_chat_template gives. Where
// that would fail or print Python, a message is first put as the template expects: parts are joined
// by line breaks, absent content is empty, and `developer` is `system`. Thread-safe.
class ChatTemplate {
 public:
  // The texts of the files; each may be empty.
  struct Files {
    std::string tokenizer_config;
    std::string main;      // Wins over those in tokenizer_config.
    std::string tool_use;  // For conversations that have tools.
    std::string default_variables;
  };

  // NOT_FOUND if there is no template.
  static absl::StatusOr<ChatTemplate> Load(Files files);

  absl::StatusOr<std::string> Render(Conversation conversation) const;

  // Of the one for tools.
  const std::string& source() const { return variants_.back().source; }

 private:
  struct Variant {
    std::string source;
    jinja::Template parsed;
    std::set<std::string> roles_with_parts;
  };

  absl::Status AddVariant(std::string source);
  static absl::StatusOr<std::string> Apply(const Variant& variant, const Conversation& conversation,
                                           jinja::Pairs variables);

  std::vector<Variant> variants_;  // The main one, and any for tools.
  jinja::Pairs variables_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_CHAT_CHAT_TEMPLATE_H_
