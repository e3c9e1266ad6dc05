// Chooses the group for a request, by weighing each group's cached prefix against its load.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_ROUTING_H_
#define SHARDWELL_COORDINATOR_CLUSTER_ROUTING_H_

#include <cstddef>
#include <cstdint>
#include <span>

namespace shardwell {

// One group that could take the request.
struct RouteOption {
  // The numbers of the request's first tokens that the group's radix cache has, that its host tiers
  // have, and that it could fetch from any host tiers.
  int cached_tokens = 0;
  int host_tokens = 0;
  int peer_tokens = 0;
  // The number of sequences that the group has open, and the most that it runs at once.
  int sequences = 0;
  int capacity = 0;
  // The number of prompt tokens that the group has yet to compute.
  int64_t backlog = 0;
  // This is higher for a group that was chosen more recently. The lower value wins a tie.
  uint64_t last_assignment = 0;
  // Whether the group would have to load the request's LoRA adapter, and whether other sequences
  // would have to end before it could.
  bool lacks_adapter = false;
  bool lacks_adapter_slot = false;
};

// Returns the index of the best of `options`, which must not be empty.
size_t ChooseRoute(std::span<const RouteOption> options);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_ROUTING_H_
