// Checks a request, and turns it into sequences. Whatever passes here is safe for the ranks.
#ifndef SHARDWELL_COORDINATOR_API_REQUEST_H_
#define SHARDWELL_COORDINATOR_API_REQUEST_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/api/served_model.h"
#include "coordinator/scheduler/sequence.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

struct PreparedRequest {
  SequenceSpec sequence;  // For choice 0, without its id.
  int choices = 1;
  std::vector<std::string> stops;
  bool skip_special_tokens = true;
  bool prompt_only = false;  // The one token that is generated is not wanted.
};

// These two fields are true when absent.
template <typename Request>
bool AddsSpecialTokens(const Request& request) {
  return !request.has_add_special_tokens() || request.add_special_tokens();
}
inline bool SkipsSpecialTokens(const v1::GenerateRequest& request) {
  return !request.has_skip_special_tokens() || request.skip_special_tokens();
}

// Errors are INVALID_ARGUMENT, and name the field. Takes time linear in the prompt.
absl::StatusOr<PreparedRequest> PrepareRequest(const v1::GenerateRequest& request,
                                               const ServedModel& model);

absl::StatusOr<std::vector<TokenId>> Tokenize(const ServedModel& model, std::string_view text,
                                              bool add_special_tokens);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_REQUEST_H_
