// Converts OpenAI's and vLLM's JSON requests to shardwell.v1 messages. These functions check types,
// and PrepareRequest checks values. A field that would change the answer and is not supported is
// refused.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_REQUEST_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_REQUEST_H_

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// A request's JSON object, and the text that it was parsed from, which the caller keeps alive.
struct RequestBody {
  Json json;
  std::string_view text;
};

// The fields of a request that only shape its JSON response.
struct ResponseOptions {
  bool stream = false;
  // These two are `include_usage` and `continuous_usage_stats` in `stream_options`.
  bool include_usage = false;
  bool continuous_usage = false;
  // The rest are the request's fields of the same names.
  bool echo = false;
  std::optional<int> prompt_logprobs;
  bool return_token_ids = false;
  bool return_tokens_as_token_ids = false;
  bool return_weight_versions = false;
  bool include_reasoning = true;
};

struct OpenAiRequest {
  v1::GenerateRequest generate;
  ResponseOptions options;
};

// These parse the bodies of /v1/completions, /v1/chat/completions, /tokenize and /detokenize.
absl::StatusOr<OpenAiRequest> ParseCompletionRequest(const RequestBody& body);
absl::StatusOr<OpenAiRequest> ParseChatRequest(const RequestBody& body);
absl::StatusOr<v1::TokenizeRequest> ParseTokenizeRequest(const RequestBody& body);
absl::StatusOr<v1::DetokenizeRequest> ParseDetokenizeRequest(const RequestBody& body);

// Reads the fields of a chat that decide its prompt and its tools. Chat completions and /tokenize
// share it.
absl::Status ReadChat(const RequestBody& body, v1::Chat& out);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_OPENAI_REQUEST_H_
