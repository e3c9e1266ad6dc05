// Times of the rank protocol that the coordinator and its workers both count on.
#ifndef SHARDWELL_BASE_RANK_TIMING_H_
#define SHARDWELL_BASE_RANK_TIMING_H_

#include "absl/time/time.h"

namespace shardwell {

inline constexpr int kHeartbeatsPerTimeout = 5;

// A worker waits this many of the coordinator's timeouts. The coordinator's deadline must come
// first, since only it can tell who is to blame.
inline constexpr int kWorkerPatience = 2;

// For a worker that is dismissed to write its last saves.
inline constexpr absl::Duration kMostTimeToFlush = absl::Seconds(30);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_RANK_TIMING_H_
