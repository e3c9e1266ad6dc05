// The fields of vLLM's and OpenAI's completions and chats that the server refuses. docs/api.md
// lists them, and those that it accepts without effect.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_UNSUPPORTED_FIELDS_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_UNSUPPORTED_FIELDS_H_

#include "absl/status/status.h"
#include "base/json.h"

namespace shardwell {

// Returns whether `value` is one that clients send for a feature that they do not use: null, false,
// "", [] or {}.
bool AsksForNothing(const Json& value);

// Fails, and names the field, if `body` asks for something that would change the answer and is not
// supported. A value that means the field's default is accepted.
absl::Status RefuseUnsupported(const Json& body);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_UNSUPPORTED_FIELDS_H_
