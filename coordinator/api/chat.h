// From a chat to its prompt, and to the rules of its answer.
#ifndef SHARDWELL_COORDINATOR_API_CHAT_H_
#define SHARDWELL_COORDINATOR_API_CHAT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/api/served_model.h"
#include "proto/shardwell.pb.h"
#include "text/answer/answer_format.h"

namespace shardwell {

absl::StatusOr<std::string> RenderChat(const v1::Chat& chat, const ServedModel& model);

// `prompt` is what RenderChat gave.
absl::StatusOr<AnswerRules> RulesOf(const v1::Chat& chat, std::string_view prompt,
                                    const ServedModel& model);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_CHAT_H_
