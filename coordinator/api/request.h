// Checks and tokenizes requests. Whatever passes here is safe to send to the ranks. The error for
// a wrong field is INVALID_ARGUMENT, and names it. The time is linear in the prompt.
#ifndef SHARDWELL_COORDINATOR_API_REQUEST_H_
#define SHARDWELL_COORDINATOR_API_REQUEST_H_

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/types.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

class MemoryReservation;
struct PackedAdapter;
struct PreparedRequest;
struct SequenceSpec;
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

// What a request is prepared with, apart from its own fields.
struct RequestContext {
  const ServedModel& model;
  // The adapter that the request has named, or null.
  std::shared_ptr<const PackedAdapter> adapter;
  MemoryReservation& memory;
  // The most tokens of prompt and output: the model's context, or less if the KV pool is small.
  int served_length;
  // Whether a client's `max_tokens` that does not fit is lowered. Otherwise it is refused. A limit
  // that the server has chosen is always lowered.
  bool lowers_max_tokens;
};

// Checks every field of `request`, fills in the defaults, and tokenizes the prompts. It grows the
// context's memory by what that needs, and fails with the reservation's error if there is no room.
absl::StatusOr<PreparedRequest> PrepareRequest(const v1::GenerateRequest& request,
                                               const RequestContext& context);

// Checks two fields that every kind of request has, and returns a request that has only its id.
absl::StatusOr<PreparedRequest> BeginRequest(const std::string& request_id,
                                             std::string_view cache_salt);

// Gives `sequence` its prompt and its adapter, and the scope in which it shares cached prefixes.
void SetPrompt(std::span<const TokenId> prompt, const std::string& cache_salt,
               const RequestContext& context, SequenceSpec& sequence);

// Returns the length of the longest prompt that leaves room for `output_tokens`.
int LongestPrompt(const RequestContext& context, int output_tokens);

// Returns whether `id` is short and printable enough to go into an HTTP header and the log.
bool IsRequestId(std::string_view id);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_REQUEST_H_
