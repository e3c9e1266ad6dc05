// Which spare gets which seat. In order:
//
// 1. Vacancies, first in the groups that have the fewest; then successors, for ranks that are
//    leaving or that keep failing. Each takes a spare of the group's kind, from the group's host if
//    it can. GPUs that share a host take no other, unless the options allow it.
// 2. New groups that fit on one host.
// 3. Successors that bring a whole group onto one of its hosts.
// 4. New groups across hosts, once their workers have waited a second for better company.
// 5. Groups that have had a vacancy for five seconds, made anew of spares and of each other's
// ranks.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_PLACEMENT_H_
#define SHARDWELL_COORDINATOR_CLUSTER_PLACEMENT_H_

#include <span>

#include "coordinator/cluster/group.h"
#include "coordinator/cluster/options.h"
#include "coordinator/cluster/roster.h"

namespace shardwell {

void PlaceWorkers(Roster& roster, std::span<Group> groups, const ClusterOptions& options,
                  absl::Time now);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_PLACEMENT_H_
