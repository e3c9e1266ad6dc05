// A group while it serves: its scheduler, and what each rank has confirmed. Nothing is committed
// until every rank has, so an epoch can end at any moment and lose no token.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_EPOCH_H_
#define SHARDWELL_COORDINATOR_CLUSTER_EPOCH_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/cluster/member.h"
#include "coordinator/cluster/options.h"
#include "coordinator/scheduler/scheduler.h"

namespace shardwell {

class Epoch {
 public:
  // `ranks` have loaded. The references must outlive the epoch.
  Epoch(uint64_t number, std::vector<const Member*> ranks, const ClusterOptions& options,
        const Clock& clock);

  // Call Pump after changing it.
  Scheduler& scheduler() { return scheduler_; }
  const Scheduler& scheduler() const { return scheduler_; }
  // Sends the ranks whatever the scheduler has for them.
  void Pump();

  // An error from these four means that the rank does not follow the protocol.
  absl::Status OnResult(int rank, rank::StepResult result);
  absl::Status OnMaskRequest(int rank, rank::MaskRequest request);
  absl::Status OnExported(int rank, const rank::Exported& exported);
  absl::Status OnRestored(int rank, const rank::Restored& restored);

  bool confirmed() const { return confirmations_ == ranks_.size(); }
  // Commits the step that every rank has confirmed. An error ends the epoch.
  absl::StatusOr<std::vector<SequenceOutput>> Commit();

  // Call after Commit, once its outputs are delivered. An error ends the epoch.
  absl::Status AnswerMaskRequest();

  // How long the oldest step in flight has been the oldest.
  absl::Duration StepAge() const;
  // The same for the oldest plan whose saves some rank has yet to copy out of its pool.
  absl::Duration ExportAge() const;
  // Whether a rank has left a restore unanswered for longer than any store could make it.
  bool RestoreIsOverdue() const;

 private:
  struct Restoring {
    std::vector<bool> answered;
    size_t answers = 0;
    rank::Restored least;
    int blocks = 0;
    absl::Time deadline;
  };

  void ExpectAnswers(const rank::Restore& restore);
  void Broadcast(rank::CoordinatorMessage message) const;

  const std::vector<const Member*> ranks_;
  const ClusterOptions& options_;
  const Clock& clock_;
  Scheduler scheduler_;
  std::vector<std::deque<rank::StepResult>> results_;  // By rank.
  size_t confirmations_ = 0;                           // The ranks that have any.
  uint64_t committed_ = 0;
  absl::Time step_since_;
  uint64_t masked_ = 0;                            // The last step that asked for masks.
  std::optional<rank::MaskRequest> mask_request_;  // Held until the step before it is committed.
  const std::shared_ptr<Epoch*> self_ =
      std::make_shared<Epoch*>(this);  // For work that may outlive it.
  std::deque<uint64_t> exporting_;     // The steps whose saves some rank has yet to copy out.
  std::vector<size_t> exported_;       // By rank: how many of those it has copied out.
  absl::Time export_since_;
  std::map<uint64_t, Restoring> restores_;
  int64_t restoring_blocks_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_EPOCH_H_
