// Converts a request to OpenAI's Responses API into a chat. The server stores no responses, so a
// request must hold its whole conversation.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_RESPONSES_REQUEST_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_RESPONSES_REQUEST_H_

#include <string>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "coordinator/api/openai/openai_request.h"
#include "coordinator/api/openai/responses_tools.h"

namespace shardwell {

struct ResponsesRequest : OpenAiRequest {
  DeclaredTools tools;
  // The request's fields that a response repeats, as JSON members that each end with a comma.
  std::string repeated_fields;
};

// `body` must be an object that was parsed with `keep_long_integers`.
absl::StatusOr<ResponsesRequest> ParseResponsesRequest(Json body);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_RESPONSES_REQUEST_H_
