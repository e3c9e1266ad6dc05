// Lets the number of groups follow the number of workers, under ClusterOptions::max_groups. The
// data-parallel size is then the fewest groups, and any more are *extra*. While there are extra
// groups, any group that decodes may be the one to go.
//
// - A group is formed whenever the spares beyond the reserve are enough for one. If some group
// lacks
//   ranks, they must first have been of no use to it for a minute.
// - A group that has lost all its ranks is removed at once, even if a few spares have begun to take
//   over from those that left. One that has had a vacancy for a minute is removed then.
// - If a prefill group has had a vacancy for a minute, it takes the ranks of groups that decode.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_AUTOSCALER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_AUTOSCALER_H_

#include <functional>
#include <utility>

#include "absl/status/statusor.h"
#include "coordinator/cluster/cluster_parts.h"
#include "coordinator/cluster/lineup.h"

namespace shardwell {

// A part of the Cluster's state machine. It is not thread-safe.
class Autoscaler {
 public:
  // `add_group` appends a group that is not active to the cluster's.
  Autoscaler(ClusterParts context, std::function<void()> add_group)
      : cluster_(std::move(context)), add_group_(std::move(add_group)) {}

  // Applies the rules to a cluster that has `sizes`, and is not being resized.
  void Adjust(Sizes sizes);

 private:
  int ActiveGroups() const;
  bool HasLastingVacancy(const Group& group) const;
  absl::StatusOr<Lineup> Choose(Members workers, int size) const;
  void Remove(Group& group, std::string_view why) const;
  void RefillPrefillGroup(Group& group, int extra) const;
  bool FormGroup(int size) const;

  const ClusterParts cluster_;
  const std::function<void()> add_group_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_AUTOSCALER_H_
