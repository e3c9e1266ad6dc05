// Has every worker check new weights, before any of them gives up the old ones.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_WEIGHT_CHECK_H_
#define SHARDWELL_COORDINATOR_CLUSTER_WEIGHT_CHECK_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/cluster/roster.h"

namespace shardwell {

// The *checkers* are the verified workers, and those that have hashed other weights than the
// cluster's, as workers do that start after the folder was overwritten. A check passes once there
// is a checker, every checker has found that it could load the checkpoint, and all have the same
// one: they have opened the very same files, or else have equal fingerprints. The class is not
// thread-safe.
class WeightCheck {
 public:
  // `roster` must outlive the object.
  explicit WeightCheck(Roster& roster) : roster_(roster) {}

  // Begins a check, in place of any earlier one. The arguments are as in rank::Assign.
  void Begin(const std::string& model, const std::string& revision);
  // Asks the workers that have come since, and returns whether the check has passed for those that
  // are here now. An error means that it has failed.
  absl::StatusOr<bool> Advance();
  // Has the workers close the checkpoint, or else hash it if they have adopted it.
  void Close();

  // These take a worker's messages, and ignore those about another check.
  void OnChecked(const Member& member, const rank::WeightsChecked& checked);
  void OnFingerprint(const Member& member, const rank::Fingerprint& fingerprint);

  // These three are for a check that has just passed. Adopt tells the member to load from the new
  // checkpoint from now on. It returns false, and does nothing, unless the member has checked it.
  bool Adopt(Member& member) const;
  // Returns whether some worker could not load its present weights again.
  bool OldFilesChanged() const;
  // Returns whether no worker could.
  bool OldFilesAreGone() const;

 private:
  struct Answer {
    bool reads_values = false;
    std::optional<rank::WeightsChecked> checked;
    std::string fingerprint;
  };

  Members Checkers() const;
  bool LeavesValuesUnread() const;
  void AskAll();
  void Ask(const Member& member, int part, int parts);
  Answer* AnswerOf(const Member& member, uint64_t check);
  absl::StatusOr<bool> Compare(const Members& checkers) const;

  Roster& roster_;
  rank::CheckWeights request_;
  std::map<WorkerId, Answer> answers_;  // It has every worker that has been asked.
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_WEIGHT_CHECK_H_
