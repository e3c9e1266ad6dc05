// What one request may ask for. docs/api.md lists the same.
#ifndef SHARDWELL_COORDINATOR_API_LIMITS_H_
#define SHARDWELL_COORDINATOR_API_LIMITS_H_

#include "base/limits.h"
#include "base/net/limits.h"

namespace shardwell {

inline constexpr int kMaxChoices = 128;
// Over all the prompts of a batch.
inline constexpr int kMaxBatchChoices = 1024;
// Messages, their parts and their tool calls, together.
inline constexpr int kMaxChatEntries = 65536;
inline constexpr int kMaxTools = 1024;
// Of a chat's tools, documents, template variables and the arguments of its calls, together.
inline constexpr int kMaxChatJsonBytes = 8 << 20;
inline constexpr int kMaxRequestIdBytes = 256;
// Over all positions and choices. A 128k context with 20 at each position has 2.8 million.
inline constexpr int kMaxLogprobEntries = 4'000'000;
inline constexpr int kMaxStops = 64;
inline constexpr int kMaxStopBytes = 1024;
inline constexpr int kMaxStopTokens = 1024;
inline constexpr int kMaxLogitBiases = 16384;
inline constexpr int kMaxSaltBytes = 1024;
// Requests that are waiting to be parsed and tokenized.
inline constexpr int kMaxUnpreparedRequests = 4096;
inline constexpr int kMaxUnpreparedBytes = 512 << 20;
// Requests that are waiting for their grammars to be compiled.
inline constexpr int kMaxUncompiledRequests = 2048;

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_LIMITS_H_
