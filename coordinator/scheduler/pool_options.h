// The description of a pool, which is all that the coordinator knows of the layers that use it.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_POOL_OPTIONS_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_POOL_OPTIONS_H_

#include "model/retention.h"

namespace shardwell {

inline constexpr int kDefaultSnapshotInterval = 4096;

// A group's pools are a vector of these, indexed by pool. The first is kPrefixPool, and no other
// has the retention kWholePrefix. Only the last may have kSnapshot.
struct PoolOptions {
  Retention retention = Retention::kWholePrefix;
  // For kLastWindow, this is the number of tokens that a token attends to, itself included.
  int window = 0;
  int pages = 0;
  // For kSnapshot, a sequence takes a snapshot at least once in this many tokens. It is a multiple
  // of kBlockTokens.
  int snapshot_interval = kDefaultSnapshotInterval;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_POOL_OPTIONS_H_
