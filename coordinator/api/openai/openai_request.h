// From OpenAI's and vLLM's JSON to shardwell.v1. This checks types; the request path checks values.
// A field that would change the answer and is not supported is refused.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_REQUEST_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_REQUEST_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// A JSON object, and the text that it was parsed from.
struct Body {
  Json json;
  std::string_view text;
};

struct OpenAiRequest {
  v1::GenerateRequest generate;
  bool stream = false;
  bool stream_usage = false;
  bool continuous_usage = false;
  bool echo = false;
  bool return_token_ids = false;
  bool names_tokens_by_id = false;
  bool include_reasoning = true;
};

absl::StatusOr<OpenAiRequest> ParseCompletionRequest(const Body& body);
absl::StatusOr<OpenAiRequest> ParseChatRequest(const Body& body);
absl::StatusOr<v1::TokenizeRequest> ParseTokenizeRequest(const Body& body);
absl::StatusOr<v1::DetokenizeRequest> ParseDetokenizeRequest(const Body& body);

// The fields that decide the prompt and the tools.
absl::Status ReadChat(const Body& body, v1::Chat& out);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_REQUEST_H_
