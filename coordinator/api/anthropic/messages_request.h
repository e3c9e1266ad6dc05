// Converts a request to Anthropic's Messages API into a chat.
#ifndef SHARDWELL_COORDINATOR_API_ANTHROPIC_MESSAGES_REQUEST_H_
#define SHARDWELL_COORDINATOR_API_ANTHROPIC_MESSAGES_REQUEST_H_

#include "absl/status/statusor.h"
#include "base/json.h"
#include "coordinator/api/openai/openai_request.h"

namespace shardwell {

struct ServedModel;

// Parses the body of /v1/messages or /v1/messages/count_tokens. `body` must be an object that was
// parsed with `keep_long_integers`.
absl::StatusOr<OpenAiRequest> ParseMessagesRequest(Json body, const ServedModel& model);

// Reads `system` and `messages` from `body`. If the last message is the assistant's text, the
// answer continues it.
absl::Status ReadMessagesHistory(const Json& body, v1::Chat& out);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_ANTHROPIC_MESSAGES_REQUEST_H_
