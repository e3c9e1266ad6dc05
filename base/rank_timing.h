// The timing constants of the rank protocol, on which the coordinator and its workers must agree.
#ifndef SHARDWELL_BASE_RANK_TIMING_H_
#define SHARDWELL_BASE_RANK_TIMING_H_

#include "absl/time/time.h"
#include "base/types.h"

namespace shardwell {

// Each side sends this many heartbeats in each --heartbeat-timeout.
inline constexpr int kHeartbeatsPerTimeout = 5;

// A worker's timeouts are this multiple of the coordinator's. The coordinator's must expire first,
// because only it can tell which rank is at fault.
inline constexpr int kWorkerTimeoutFactor = 2;

// How long a dismissed worker may take to write its pending saves to the store.
inline constexpr absl::Duration kMaxFlushTime = absl::Seconds(30);

// Returns the number of blocks from the one at position `first` to the one at `last`, both
// included. A restore may take as long as computing them would.
constexpr int BlocksSpanned(int first, int last) { return (last - first) / kBlockTokens + 1; }

}  // namespace shardwell

#endif  // SHARDWELL_BASE_RANK_TIMING_H_
