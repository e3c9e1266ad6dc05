// Takes a running cluster to other sizes, one group at a time.
//
// The groups that stay are those with the lowest indexes. The resize *reaches* each of them in
// turn, and forms it again at the new size from its own ranks, then from spares, and then from the
// ranks of groups that it has not reached, which are removed for that. Groups that are not serving
// come first, since they cost no pause. No group stops serving until those already reached are
// ready. The groups that are left over are removed last.
//
// A resize that cannot go on is *given up*, and *goes back* to the old sizes by the same steps.
// Going back never waits for workers, so it always ends: a group that lacks some is left below its
// size, as after a loss.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_RESIZER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_RESIZER_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/cluster/cluster_parts.h"
#include "coordinator/cluster/lineup.h"

namespace shardwell {

// A part of the Cluster's state machine. It is not thread-safe.
class Resizer {
 public:
  explicit Resizer(ClusterParts context) : cluster_(std::move(context)) {}

  // Returns an error if the cluster cannot be taken to `sizes`. It changes nothing.
  absl::Status Check(Sizes sizes) const;
  // Begins a resize that has passed Check. The cluster must have `sizes.groups` groups or more,
  // active or not.
  void Begin(Sizes sizes);
  // Takes all the steps that can be taken now.
  void Advance();
  // Has a resize go back, unless there is none or it is going back already.
  void GiveUp(const absl::Status& why);

  // Returns the sizes that the cluster has, or is on its way to.
  Sizes target() const { return target_; }
  // Returns the sizes that the cluster last had in full, to which a resize would go back.
  Sizes settled() const { return settled_; }
  bool resizing() const { return resizing_; }
  bool going_back() const { return resizing_ && target_ == settled_; }
  // During a resize, returns the most tokens of one sequence that the old pools held, if any group
  // was ready. A longer request would have nowhere to run if the resize went back.
  std::optional<int64_t> old_pool_tokens() const { return old_pool_tokens_; }
  // Returns why the last resize was given up, or an empty string if it was not.
  const std::string& failure() const { return failure_; }

 private:
  using GroupSet = std::set<const Group*>;

  GroupSet GroupsAlreadyAt(Sizes sizes) const;
  Candidates CandidatesFor(const Group* group, Sizes sizes, const GroupSet& reached,
                           const MemoryForecast* forecast) const;
  absl::Status CheckWorkers(Sizes sizes) const;
  absl::Status CheckRequestsFit(int64_t pool_tokens) const;
  void SetTarget(Sizes sizes);

  // These return whether they changed something. An error says what the resize is waiting for.
  absl::StatusOr<bool> Step();
  absl::StatusOr<bool> Reach(Group& group, bool may_pause);
  absl::StatusOr<bool> RemoveLeftoverGroup();

  absl::StatusOr<Lineup> LineupFor(const Group& group) const;
  absl::StatusOr<bool> ReachedGroupsAreReady() const;
  std::optional<int64_t> ReachedPoolTokens() const;
  void Finish();

  const ClusterParts cluster_;
  Sizes target_ = cluster_.options.sizes;
  Sizes settled_ = target_;
  bool resizing_ = false;
  GroupSet reached_;
  std::optional<int64_t> old_pool_tokens_;
  // When the last step was taken, and since when the resize has been waiting for anything but
  // loads.
  absl::Time stepped_at_;
  std::optional<absl::Time> blocked_since_;
  std::string failure_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_RESIZER_H_
