// Turns a chat into its prompt, and into the rules for its answer.
#ifndef SHARDWELL_COORDINATOR_API_CHAT_H_
#define SHARDWELL_COORDINATOR_API_CHAT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/memory_budget.h"
#include "coordinator/api/served_model.h"
#include "proto/shardwell.pb.h"
#include "text/answer/answer_format.h"

namespace shardwell {

// Checks `chat`, and returns the prompt that the model's chat template makes of it. It first
// grows `memory` by what that needs.
absl::StatusOr<std::string> RenderChat(const v1::Chat& chat, const ServedModel& model,
                                       MemoryReservation& memory);

// Returns which tools the answer may or must call, and whether it begins inside reasoning. `prompt`
// is what RenderChat returned for `chat`.
absl::StatusOr<AnswerRules> MakeAnswerRules(const v1::Chat& chat, std::string_view prompt,
                                            const ServedModel& model);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_CHAT_H_
