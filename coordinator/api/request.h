// Checks and tokenizes requests. Whatever passes here is safe to send to the ranks. The error for
// a wrong field is INVALID_ARGUMENT, and names it. The time is linear in the prompt.
#ifndef SHARDWELL_COORDINATOR_API_REQUEST_H_
#define SHARDWELL_COORDINATOR_API_REQUEST_H_

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

class MemoryReservation;
struct PreparedRequest;
struct ServedModel;

// Returns the request's `add_special_tokens`. It defaults to true, except in a chat, whose template
// writes those tokens itself.
template <typename Request>
bool AddsSpecialTokens(const Request& request) {
  return request.has_add_special_tokens() ? request.add_special_tokens() : !request.has_chat();
}

// Returns the request's `skip_special_tokens`, which defaults to true.
inline bool SkipsSpecialTokens(const v1::GenerateRequest& request) {
  return !request.has_skip_special_tokens() || request.skip_special_tokens();
}

// Checks every field of `request`, fills in the defaults, and tokenizes the prompts. It grows
// `memory` by what that needs, and fails with the reservation's error if there is no room. If
// `fitted_length` is given, a `max_tokens` that would exceed that length is lowered, not refused.
absl::StatusOr<PreparedRequest> PrepareRequest(const v1::GenerateRequest& request,
                                               const ServedModel& model, MemoryReservation& memory,
                                               std::optional<int> fitted_length);

// Returns whether `id` is short and printable enough to go into an HTTP header and the log.
bool IsRequestId(std::string_view id);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_REQUEST_H_
