// The upper limits on what a flag, a request or a peer may ask of the ranks. The coordinator and
// the workers both check them.
#ifndef SHARDWELL_BASE_LIMITS_H_
#define SHARDWELL_BASE_LIMITS_H_

namespace shardwell {

inline constexpr int kMaxContextTokens = 1 << 24;
inline constexpr int kMaxBatchSequences = 8192;
inline constexpr int kMaxBatchTokens = 1 << 20;
inline constexpr int kMaxPoolPages = 1 << 22;
// The most draft tokens for one sequence in one step.
inline constexpr int kMaxDrafts = 32;
// The longest n-gram that prompt lookup may match.
inline constexpr int kMaxNgramMatch = 64;
// The most top logprobs that --max-logprobs may let a request ask for with each token.
inline constexpr int kMaxLogprobs = 1024;

}  // namespace shardwell

#endif  // SHARDWELL_BASE_LIMITS_H_
