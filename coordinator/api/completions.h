// OpenAI's /v1/completions, to and from shardwell.v1.
#ifndef SHARDWELL_COORDINATOR_API_COMPLETIONS_H_
#define SHARDWELL_COORDINATOR_API_COMPLETIONS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "coordinator/api/served_model.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

struct CompletionRequest {
  v1::GenerateRequest generate;
  bool stream = false;
  bool stream_usage = false;
  bool echo = false;
  bool return_token_ids = false;
};

// Checks types; the request path checks values. A field that would change the answer and is not
// supported is refused.
absl::StatusOr<CompletionRequest> ParseCompletionRequest(const Json& body);

// Writes the answer to one request.
class CompletionWriter {
 public:
  CompletionWriter(const ServedModel& model, const CompletionRequest& request);

  // The body for a request that is not streamed.
  std::string Whole(const v1::GenerateResponse& response);
  // The events for the next message of a stream; after the last, [DONE].
  std::string Events(const v1::GenerateResponse& response);

 private:
  void EchoLogprobs(const v1::GenerateResponse& response);
  Json Envelope(const v1::GenerateResponse& response);
  Json Choice(const v1::Choice& choice);

  const ServedModel& model_;
  const bool stream_usage_;
  const bool return_token_ids_;
  const bool logprobs_;
  const bool skips_special_tokens_;
  const bool adds_special_tokens_;
  std::string echo_;
  Json echoed_logprobs_;
  Json envelope_;
  // By choice: the characters written so far, once any have been.
  std::vector<std::optional<size_t>> offsets_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_COMPLETIONS_H_
