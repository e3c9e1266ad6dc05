// Has all ranks of the cluster free their weights and load them again: for new weights, or to lend
// their memory to another program in between, which is called *sleep*. These are the stages:
//
//   an update:  checking -> switching [-> going back]
//   sleep:      finishing -> unloading
//   wake-up:    waking [-> unloading]
//
// The requests that are open when an operation begins end before any rank frees anything. Later
// ones wait until it has ended, or are refused if it leaves the cluster asleep. So a request sees
// one version of the weights, whichever ranks fail meanwhile.
//
// Workers keep their seats throughout. While the cluster is asleep, it only holds back their Seat
// messages, and an update has nothing to load. An update that fails after its check *goes back*:
// every worker is fenced off, and attaches again to be given the old weights.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_RELOADER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_RELOADER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/cluster/cluster_parts.h"
#include "coordinator/cluster/weight_check.h"

namespace shardwell {

// Another checkpoint of the model that is being served.
struct NewWeights {
  // These two are as in rank::Assign.
  std::string model;
  std::string revision;
  // The name that the outputs and the status give the weights.
  std::string version;
};

// Is called exactly once, when an operation has ended or been refused. It must not call into the
// cluster.
using Done = absl::AnyInvocable<void(absl::Status)>;

// A part of the Cluster's state machine. It is not thread-safe.
class Reloader {
 public:
  // `fence` closes a worker's stream and destroys its Member, blaming nothing.
  Reloader(ClusterParts cluster, std::function<void(Member&)> fence);

  // These begin an operation. The reloader must not be busy.
  void UpdateWeights(NewWeights weights, Done done);
  void Sleep(Done done);
  void WakeUp(Done done);

  // Takes all the steps that can be taken now.
  void Advance();
  // Calls the Done of an operation that has ended. It is apart from Advance so that the cluster can
  // first bring its readiness up to date.
  void ReportEnd();
  // Ends any operation with an error, when the cluster closes.
  void Abandon(const absl::Status& why);

  // Takes a worker's message if it is the reloader's business, and returns whether it was.
  bool OnMessage(Member& member, const rank::WorkerMessage& message);

  // Returns an error if an operation is under way.
  absl::Status CheckIdle() const;
  // Returns an error if new requests are refused, since the cluster is asleep or about to be.
  absl::Status CheckAwake() const;
  // Returns whether no worker may be told to load.
  bool holds_seats() const { return asleep_; }
  // Returns whether the cluster is asleep, and all its workers have freed their memory.
  bool sleeping() const { return asleep_ && stage_ != Stage::kUnloading; }
  // Returns whether new weights are being checked, which a worker with other weights can do too.
  bool checking() const { return stage_ == Stage::kChecking; }
  bool updating() const { return checking() || reloads_for_update(); }
  // Returns whether another program may have the workers' memory.
  bool has_lent_memory() const { return asleep_ || stage_ == Stage::kWaking; }
  bool reloads_for_update() const {
    return stage_ == Stage::kSwitching || stage_ == Stage::kGoingBack;
  }
  // Returns whether the groups are away because the reloader has sent them away.
  bool explains_outage() const { return has_lent_memory() || reloads_for_update(); }

  // Returns what a worker that attaches now must load.
  rank::Assign AssignmentOfNewcomer() const;
  // Returns whether the weights are those of a commit on a hub, which nobody can write over.
  bool serves_from_hub() const {
    return !assignment_.revision().empty() && !assignment_.model().starts_with('/');
  }
  // Returns the name of the weights that serve.
  const std::string& version() const { return version_; }

 private:
  enum class Stage : uint8_t {
    kIdle,
    kChecking,
    kSwitching,
    kGoingBack,
    kFinishing,
    kUnloading,
    kWaking,
  };

  // What an update needs in order to go back.
  struct OldWeights {
    rank::Assign assignment;
    std::optional<Roster::ReferenceWeights> reference;
  };

  void Enter(Stage stage);
  void Finish(const absl::Status& status);
  void ReloadGroups();
  absl::StatusOr<bool> GroupsAreReady();

  rank::Assign NewAssignment() const;
  void AdvanceCheck();
  void FailStrandedRequests();
  void Switch();
  void ReleaseHashing();
  void Commit();
  void GoBack(const absl::Status& why);

  bool IsQuiet() const;
  void FallAsleep();
  bool UnloadWorkers();

  const ClusterParts cluster_;
  const std::function<void(Member&)> fence_;
  rank::Assign assignment_;
  std::string version_ = "0";
  bool asleep_ = false;

  Stage stage_ = Stage::kIdle;
  absl::Time stage_since_;
  // When some group was last seen to be loading or joining.
  absl::Time last_starting_;
  Done done_;
  // What done_ will be told.
  absl::Status outcome_;
  // The first load that has failed in this stage.
  absl::Status load_failure_;

  NewWeights new_weights_;
  WeightCheck check_;
  // Whether workers that have adopted the new weights may be waiting for leave to hash them.
  bool holds_hashing_ = false;
  // It is absent if the old weights' files have changed, so that there is nothing to go back to.
  std::optional<OldWeights> old_weights_;

  // The number of times that the cluster has fallen asleep, which is the ticket of its Unloads.
  uint64_t sleeps_ = 0;
  // The workers that have been told to unload for this sleep, and whether each has done so.
  std::map<WorkerId, bool> unloaded_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_RELOADER_H_
