// Converts a chat's answer to the JSON and the events of Anthropic's Messages API.
#ifndef SHARDWELL_COORDINATOR_API_ANTHROPIC_MESSAGES_WRITER_H_
#define SHARDWELL_COORDINATOR_API_ANTHROPIC_MESSAGES_WRITER_H_

#include <memory>

#include "absl/status/status.h"
#include "base/json.h"
#include "coordinator/api/http/answer_writer.h"
#include "coordinator/api/openai/openai_request.h"

namespace shardwell {

struct ServedModel;

// `request` must have its id, and `model` must outlive the writer.
std::unique_ptr<AnswerWriter> NewMessagesWriter(const ServedModel& model,
                                                const OpenAiRequest& request);

// Returns `error` in Anthropic's shape, with the names that fields have in the Messages API.
Json AnthropicError(const absl::Status& error);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_ANTHROPIC_MESSAGES_WRITER_H_
