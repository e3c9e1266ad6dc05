// Multi-turn traffic, for the test and the benchmark of routing.
#ifndef SHARDWELL_COORDINATOR_SIMULATOR_CONVERSATIONS_H_
#define SHARDWELL_COORDINATOR_SIMULATOR_CONVERSATIONS_H_

#include "coordinator/simulator/simulator.h"

namespace shardwell {

struct Conversations {
  int at_once = 0;
  int system_tokens = 0;  // Of a prompt that they all begin with.
};

struct RoutingOutcome {
  // Tokens from the pools, as a share of what one pool without a limit would have given.
  double of_best_hit_rate = 0;
  // The most prompt tokens that a group took, as a multiple of the mean.
  double imbalance = 0;
};

// Over four groups with no store. Each conversation has eight turns, with pauses between them, and
// is followed by another.
RoutingOutcome Converse(const Conversations& traffic, uint64_t seed);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SIMULATOR_CONVERSATIONS_H_
