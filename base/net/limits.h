// Limits on one client's traffic, over HTTP and gRPC alike. docs/api.md lists the same.
#ifndef SHARDWELL_BASE_NET_LIMITS_H_
#define SHARDWELL_BASE_NET_LIMITS_H_

namespace shardwell {

inline constexpr int kMaxRequestBytes = 16 << 20;
// The server ends a stream whose client has left this many bytes unread.
inline constexpr int kMaxUnsentBytes = 64 << 20;

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_LIMITS_H_
