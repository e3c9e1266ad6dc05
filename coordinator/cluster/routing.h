// Which group should take a request: its cached prefix, weighed against the load.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_ROUTING_H_
#define SHARDWELL_COORDINATOR_CLUSTER_ROUTING_H_

#include <cstddef>
#include <cstdint>
#include <span>

namespace shardwell {

struct RouteOption {
  int cached_tokens = 0;   // Of the request.
  int sequences = 0;       // Open there.
  int capacity = 0;        // How many can run at once.
  int64_t backlog = 0;     // Prompt tokens that it has yet to compute.
  uint64_t last_turn = 0;  // Higher if it was chosen more recently. It breaks ties.
};

// The index of the best of one or more.
size_t ChooseRoute(std::span<const RouteOption> options);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_ROUTING_H_
