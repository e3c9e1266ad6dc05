// Decides when a group *shrinks*, to go on without ranks that it cannot replace, and when it
// *grows* back.
//
// Shrinking needs ClusterOptions::min_size, and comes after PlaceWorkers, so no spare could have
// taken the seat. A group shrinks to the largest size that its ranks, the spares and their memory
// allow:
//
// - at once, if it has a vacancy. After five seconds it may take the ranks of other such groups.
// - after a second, if a rank is leaving and has no successor.
// - without its most suspected rank, if its ranks have twice failed to join since it changed size.
//   If it can shrink no further, it takes a larger size instead, with no delay.
//
// A group with no ranks is formed below its size only once the spares have waited for more to come.
//
// Without min_size, only a resize that went back leaves a group below its full size. That group
// takes no size but its full one, at which it waits for workers if it cannot start where it is.
//
// Groups grow one at a time, the smallest first, and only with workers that have been spares for
// the grow delay. The delay doubles each time that a group shrinks soon after it has grown.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_ELASTICITY_H_
#define SHARDWELL_COORDINATOR_CLUSTER_ELASTICITY_H_

#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/cluster/cluster_parts.h"
#include "coordinator/cluster/lineup.h"

namespace shardwell {

// A part of the Cluster's state machine. It is not thread-safe.
class Elasticity {
 public:
  explicit Elasticity(ClusterParts context) : cluster_(std::move(context)) {}

  // Shrinks the groups that must. `groups` is the data-parallel size. If the cluster is `draining`,
  // a leaving rank is left to finish its streams.
  void Shrink(int groups, bool draining);
  // Takes the next step in growing one group, if any can grow.
  void Grow(int groups);

  // Returns the lack of memory that keeps a group from shrinking or growing, or OK.
  absl::Status ObstacleOf(const Group& group) const;

 private:
  struct History {
    // When the group last grew, unless it has shrunk since.
    std::optional<absl::Time> grown_at;
    // How many times its grow delay has doubled.
    int doublings = 0;
    absl::Status obstacle;
  };

  bool MustShrink(const Group& group, bool draining) const;
  void ShrinkGroup(Group& group);
  void FormBelowSize(Group& group);
  bool GrowGroup(Group& group);
  absl::StatusOr<Lineup> ChooseAnotherSize(const Group& group, Members workers) const;
  absl::StatusOr<Lineup> ChooseLarger(const Group& group, Members workers) const;
  void NoteObstacle(const Group& group, std::string_view change, const absl::Status& why);
  void Announce(const Group& group, std::string_view change, const Lineup& lineup) const;
  void NoteShrink(const Group& group);
  Members SparesFor(const Group& group, absl::Duration waited) const;
  Candidates CandidatesFor(const Group& group, Members workers,
                           const MemoryForecast* forecast) const;
  absl::StatusOr<Lineup> ChooseLargest(const Group& group, Members workers, int least,
                                       int most) const;

  const ClusterParts cluster_;
  int groups_ = 1;
  // Whether the spares are kept for a group that has no ranks, and will soon be formed from them.
  bool spares_are_reserved_ = false;
  std::map<int, History> histories_;  // By the group's index.
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_ELASTICITY_H_
