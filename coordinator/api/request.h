// Checks a request, and turns it into sequences. Whatever passes here is safe for the ranks.
#ifndef SHARDWELL_COORDINATOR_API_REQUEST_H_
#define SHARDWELL_COORDINATOR_API_REQUEST_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/api/served_model.h"
#include "coordinator/scheduler/sequence.h"
#include "proto/shardwell.pb.h"
#include "text/grammar/answer_grammar.h"

namespace shardwell {

struct PreparedRequest {
  std::string id;
  std::vector<SequenceSpec> prompts;  // Choice 0 of each, without its id and its masks.
  bool batch = false;
  int choices = 1;  // For each prompt.
  std::vector<std::string> stops;
  std::vector<TokenId> stop_tokens;  // The request's own.
  bool includes_stop = false;
  bool skip_special_tokens = true;
  bool prompt_only = false;  // The one token that is generated is not wanted.
  bool returns_prompt = false;
  bool names_tool = false;
  std::shared_ptr<const AnswerRules> rules;  // Null if the output is only text.
  std::optional<GrammarSource> grammar;
};

// These two fields have defaults of their own.
template <typename Request>
bool AddsSpecialTokens(const Request& request) {
  return request.has_add_special_tokens() ? request.add_special_tokens() : !request.has_chat();
}
inline bool SkipsSpecialTokens(const v1::GenerateRequest& request) {
  return !request.has_skip_special_tokens() || request.skip_special_tokens();
}

// Errors are INVALID_ARGUMENT, and name the field. Each takes time linear in the prompt.
absl::StatusOr<PreparedRequest> PrepareRequest(const v1::GenerateRequest& request,
                                               const ServedModel& model);
absl::StatusOr<v1::TokenizeResponse> Tokenize(const v1::TokenizeRequest& request,
                                              const ServedModel& model);
absl::StatusOr<v1::DetokenizeResponse> Detokenize(const v1::DetokenizeRequest& request,
                                                  const ServedModel& model);

// Whether it may stand in a header and in the log.
bool IsRequestId(std::string_view id);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_REQUEST_H_
