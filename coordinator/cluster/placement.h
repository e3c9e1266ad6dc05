// Decides which spare gets which seat. These rules are applied in order:
//
// 1. Vacancies are filled, first in the groups that have the fewest. Then the ranks that are
//    leaving, or that keep failing, get successors. Each seat takes a spare of the group's kind,
//    from one of the group's hosts if it can. GPUs that share a host take no spare from another
//    host, unless the options allow it.
// 2. New groups are formed that fit on one host.
// 3. A group with a leaving rank and no successor is moved, whole, to a host that has enough
//    spares.
// 4. A group that spans hosts gets successors that bring all of it onto one of those hosts.
// 5. New groups are formed across hosts, once their workers have waited a second for more spares.
// 6. A group that has had a vacancy for five seconds is formed anew, from spares and from the ranks
//    of such groups.
//
// No rule changes a group's size. A group that has no ranks is formed at its full size.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_PLACEMENT_H_
#define SHARDWELL_COORDINATOR_CLUSTER_PLACEMENT_H_

#include "coordinator/cluster/group.h"
#include "coordinator/cluster/options.h"
#include "coordinator/cluster/roster.h"

namespace shardwell {

// Spares wait this long for a group on one host before they form a group across hosts.
inline constexpr absl::Duration kWaitBeforeSpanning = absl::Seconds(1);

// Returns whether a group has some ranks, and has lacked others for so long that rule 6 applies.
bool IsStranded(const Group& group, absl::Time now);

// Applies the rules once, by adding members of `roster` to `groups` and moving them between groups.
void PlaceWorkers(Roster& roster, Groups& groups, const ClusterOptions& options, absl::Time now);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_PLACEMENT_H_
