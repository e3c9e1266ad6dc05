// Runs a chat template on a conversation's messages.
#ifndef SHARDWELL_TEXT_CHAT_RENDER_MESSAGES_H_
#define SHARDWELL_TEXT_CHAT_RENDER_MESSAGES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "text/chat/chat_message.h"
#include "text/chat/history_repairs.h"
#include "text/chat/jinja/template.h"

namespace shardwell {

// Repairs `messages`, adds them to `variables` in the form that transformers gives to a template,
// and returns the template's output.
absl::StatusOr<std::string> RenderMessages(const jinja::Template& parsed,
                                           const HistoryRepairs& repairs,
                                           std::vector<ChatMessage> messages,
                                           jinja::Pairs variables);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_CHAT_RENDER_MESSAGES_H_
