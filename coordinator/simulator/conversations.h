// Simulates multi-turn chats, for the test and the benchmark of routing.
#ifndef SHARDWELL_COORDINATOR_SIMULATOR_CONVERSATIONS_H_
#define SHARDWELL_COORDINATOR_SIMULATOR_CONVERSATIONS_H_

#include <cstdint>

namespace shardwell {

struct Conversations {
  // The number of conversations that go on at the same time.
  int at_once = 0;
  // The length of the system prompt with which they all begin.
  int system_tokens = 0;
};

struct RoutingOutcome {
  // The tokens that were radix hits, as a share of what one pool without a limit would have given.
  double of_best_hit_rate = 0;
  // The most prompt tokens that a group took, as a multiple of the mean.
  double imbalance = 0;
};

// Runs the traffic over four groups with no store. Each user has three conversations in a row, of
// eight turns each, with pauses between the turns.
RoutingOutcome SimulateConversations(const Conversations& traffic, uint64_t seed);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SIMULATOR_CONVERSATIONS_H_
