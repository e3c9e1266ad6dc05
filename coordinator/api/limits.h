// Limits on what requests may ask for. docs/api.md lists the same.
#ifndef SHARDWELL_COORDINATOR_API_LIMITS_H_
#define SHARDWELL_COORDINATOR_API_LIMITS_H_

#include "base/limits.h"

namespace shardwell {

// The largest `n`.
inline constexpr int kMaxChoices = 128;
// The most choices over all the prompts of one request.
inline constexpr int kMaxBatchChoices = 1024;
// The most inputs to embed, or documents to score, in one request.
inline constexpr int kMaxPoolingInputs = 2048;
// A reranker's prompts repeat the query and the instruction. This limits all the copies together.
inline constexpr int kMaxRepeatedQueryBytes = 16 << 20;
// The most messages, content parts and tool calls that a chat may have in all.
inline constexpr int kMaxChatEntries = 65536;
inline constexpr int kMaxTools = 1024;
// The total size of a chat's tools, documents, template variables and tool-call arguments.
inline constexpr int kMaxChatJsonBytes = 8 << 20;
inline constexpr int kMaxRequestIdBytes = 256;
// The most logprobs over all positions and choices. A 128k context with 20 at each position has 2.8
// million.
inline constexpr int kMaxLogprobEntries = 4'000'000;
inline constexpr int kMaxStops = 64;
inline constexpr int kMaxStopBytes = 1024;
inline constexpr int kMaxStopTokens = 1024;
inline constexpr int kMaxLogitBiases = 16384;
inline constexpr int kMaxBadWords = 1024;
inline constexpr int kMaxBadWordBytes = 256;
inline constexpr int kMaxSaltBytes = 1024;
// The longest text that a request to detokenize may give.
inline constexpr int kMaxDetokenizedBytes = 64 << 20;
// A stream ends if its unread output has outgrown its reservation of memory by this much.
inline constexpr int kMaxUnreservedUnsentBytes = 64 << 20;
// The largest size that a resize may ask for, as on the command line.
inline constexpr int kMaxParallelSize = 1024;
// The largest HTTP body of an administrative call.
inline constexpr int kMaxAdminBodyBytes = 4096;
// The longest path that an administrative call may give.
inline constexpr int kMaxPathBytes = 2048;
// The longest name of an adapter, and the longest `weight_version`.
inline constexpr int kMaxNameBytes = 256;
// The most adapters that may be loaded at once.
inline constexpr int kMaxAdapters = 4096;

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_LIMITS_H_
