// A message of a conversation, as a client gives it.
#ifndef SHARDWELL_TEXT_CHAT_CHAT_MESSAGE_H_
#define SHARDWELL_TEXT_CHAT_CHAT_MESSAGE_H_

#include <optional>
#include <string>
#include <vector>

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

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_CHAT_CHAT_MESSAGE_H_
