// The most that a flag, a request or a peer may ask of the ranks. Both sides check them.
#ifndef SHARDWELL_BASE_LIMITS_H_
#define SHARDWELL_BASE_LIMITS_H_

namespace shardwell {

inline constexpr int kMaxContextTokens = 1 << 24;
inline constexpr int kMaxBatchSequences = 8192;
inline constexpr int kMaxBatchTokens = 1 << 20;
inline constexpr int kMaxPoolPages = 1 << 22;
inline constexpr int kMaxDrafts = 32;
inline constexpr int kMaxDraftMatch = 64;
inline constexpr int kMaxLogprobs = 20;

}  // namespace shardwell

#endif  // SHARDWELL_BASE_LIMITS_H_
