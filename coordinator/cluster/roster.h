// The workers, and which of them have the cluster's weights.
//
// Those are the weights of the first worker to prepare. Another has them if it opened the very same
// files, which is known at once, or else if its fingerprint is equal, which can take a while.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_ROSTER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_ROSTER_H_

#include <cstddef>
#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "coordinator/cluster/member.h"

namespace shardwell {

class Roster {
 public:
  static constexpr size_t kMaxWorkers = 4096;

  Member& Add(WorkerId id, Link link, rank::Register registration);
  Member* Find(WorkerId id);
  void Remove(WorkerId id) { members_.erase(id); }

  // Verifies the member if it can by now. An error means that its weights are others.
  absl::Status Verify(Member& member);
  // The weights have been served, so they stay the cluster's even when no worker has them.
  void KeepWeights() { served_ = true; }

  bool empty() const { return members_.empty(); }
  auto begin() { return members_.begin(); }
  auto end() { return members_.end(); }
  auto begin() const { return members_.begin(); }
  auto end() const { return members_.end(); }

 private:
  struct Reference {
    std::string worker;
    std::string files;
    std::string weights;
  };

  bool HasReference() const;

  std::map<WorkerId, Member> members_;
  std::optional<Reference> reference_;
  bool served_ = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_ROSTER_H_
