// The connected workers, and which of them have the cluster's weights.
//
// The cluster's weights are those of the first worker to prepare. Another worker has them if it
// opened the very same files, which is known at once, or else if its fingerprint is equal, which
// can take a while.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_ROSTER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_ROSTER_H_

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/cluster/member.h"

namespace shardwell {

// Owns the Members. A Member's address is stable until it is removed. The class is not thread-safe.
class Roster {
 public:
  // The servers turn away streams beyond this number.
  static constexpr size_t kMaxWorkers = 4096;

  // The failure of a worker that had no seat, or was not connected. No group sees it, though it may
  // be why one lacks a rank.
  struct Setback {
    std::string description;
    absl::Time at;
    // Whether a worker has been refused, and none has been verified since.
    bool refusing = false;
  };

  // What is known of the cluster's weights.
  struct ReferenceWeights {
    // The name of the worker on which they were first seen, and its Prepared.files.
    std::string worker;
    std::string files;
    // This is empty until a worker with those files has hashed them.
    std::string fingerprint;
    bool kept = false;
  };

  Member& Add(WorkerId id, Link link, rank::Register registration);
  // Returns the member with this id, or null.
  Member* Find(WorkerId id);
  // Returns the spares, in order of arrival.
  Members Spares();
  void Remove(WorkerId id) { members_.erase(id); }

  // Sets `member.verified` if enough is known to tell that it has the cluster's weights. An error
  // means that it has other weights. `are_immutable` says that the checkpoint's name always gives
  // the same weights.
  absl::Status Verify(Member& member, bool are_immutable);
  // Has the weights stay the cluster's even if no worker has them, as they must once they have been
  // served or have a version.
  void KeepWeights();
  // Gives the cluster other weights, which every verified member must have, and returns the old
  // ones. If `weights` is absent, they will be those of the first worker to prepare.
  std::optional<ReferenceWeights> ReplaceWeights(std::optional<ReferenceWeights> weights) {
    return std::exchange(reference_, std::move(weights));
  }

  void NoteSetback(std::string_view description, absl::Time now, bool refused);
  const std::optional<Setback>& last_setback() const { return last_setback_; }

  bool HasVerifiedWorker() const;
  bool empty() const { return members_.empty(); }
  // Iteration gives pairs of an id and a Member, in order of arrival.
  auto begin() { return members_.begin(); }
  auto end() { return members_.end(); }
  auto begin() const { return members_.begin(); }
  auto end() const { return members_.end(); }

 private:
  std::map<WorkerId, Member> members_;
  std::optional<ReferenceWeights> reference_;
  std::optional<Setback> last_setback_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_ROSTER_H_
