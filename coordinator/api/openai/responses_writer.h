// Converts a chat's answer to the JSON and the events of OpenAI's Responses API.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_RESPONSES_WRITER_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_RESPONSES_WRITER_H_

#include <memory>

#include "absl/status/status.h"
#include "base/json.h"
#include "coordinator/api/http/answer_writer.h"
#include "coordinator/api/openai/responses_request.h"

namespace shardwell {

struct ServedModel;

// `request` must have its id.
std::unique_ptr<AnswerWriter> NewResponsesWriter(const ServedModel& model,
                                                 const ResponsesRequest& request);

// Returns `error` in OpenAI's shape, with the names that fields have in the Responses API.
Json ResponsesError(const absl::Status& error);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_RESPONSES_WRITER_H_
