// The arithmetic that turns a rank's memory into the pages of its pools. A rank sizes its pools by
// it, and the coordinator foresees by it what another tensor-parallel size would give.
#ifndef SHARDWELL_MODEL_POOL_PAGES_H_
#define SHARDWELL_MODEL_POOL_PAGES_H_

#include <cstdint>
#include <vector>

#include "model/retention.h"

namespace shardwell {

// What one pool needs of memory.
struct PoolNeeds {
  Retention retention = Retention::kWholePrefix;
  int window = 0;          // Under Retention::kLastWindow, how many tokens a row of a plan reads.
  int64_t page_bytes = 0;  // The bytes of a page in all of the pool's cache classes together.
};

// A rank's pools, and the most that it may be asked to keep in them.
struct PoolDemand {
  // The prefix pool, then at most one pool of sliding windows, then at most one of states.
  std::vector<PoolNeeds> pools;
  // The most sequences and tokens in a step, and the most tokens in a sequence.
  int sequences = 0;
  int step_tokens = 0;
  int length = 0;
  float state_fraction = 0;  // The value of --state-memory-fraction.

  bool has_states() const { return !IsPaged(pools.back().retention); }
  // Returns the fewest bytes with which the pools work: one page of KV in each, and kMinStates.
  int64_t MinBytes() const;
};

// Returns the default size of all of a CPU rank's pools together. `share` is the rank's part of its
// host's memory.
int64_t DefaultHostPoolBytes(const PoolDemand& demand, int64_t share, int64_t weight_bytes);

// Returns the number of pages that each pool gets of `bytes`, which is at least MinBytes().
std::vector<int> DivideAmongPools(const PoolDemand& demand, int64_t bytes);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_POOL_PAGES_H_
