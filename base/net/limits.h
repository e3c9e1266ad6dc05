// Limits on one client's traffic, over HTTP and gRPC alike. docs/api.md lists the same.
#ifndef SHARDWELL_BASE_NET_LIMITS_H_
#define SHARDWELL_BASE_NET_LIMITS_H_

namespace shardwell {

inline constexpr int kMaxRequestBytes = 16 << 20;
// No more of an answer is encoded while this many of its bytes wait to be sent.
inline constexpr int kSendWindowBytes = 32 << 10;
// A connection is closed if its client is idle for this long, or stalls in the middle of a
// transfer.
inline constexpr int kStallSeconds = 120;

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_LIMITS_H_
