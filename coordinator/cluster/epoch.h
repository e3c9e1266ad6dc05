// One epoch of a group, from when all ranks have joined until it ends.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_EPOCH_H_
#define SHARDWELL_COORDINATOR_CLUSTER_EPOCH_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/cluster/adapter_transfers.h"
#include "coordinator/cluster/block_directory.h"
#include "coordinator/cluster/mask_maker.h"
#include "coordinator/cluster/member.h"
#include "coordinator/cluster/options.h"
#include "coordinator/scheduler/scheduler.h"

namespace shardwell {

// Owns a group's Scheduler, sends its work to the ranks, and collects their answers. Nothing is
// committed until every rank has confirmed it, so an epoch can end at any moment and lose no token.
// The class is not thread-safe.
class Epoch {
 public:
  // The sequences whose adapter some rank could not load, which the caller must cancel.
  struct Refusal {
    std::vector<SequenceId> sequences;
    absl::Status why;
  };

  // All `ranks` have loaded. They and the references must outlive the epoch.
  Epoch(uint64_t number, std::vector<const Member*> ranks, const ClusterOptions& options,
        const Clock& clock, const BlockDirectory& directory);

  // Call SendWork after changing the scheduler.
  Scheduler& scheduler() { return scheduler_; }
  const Scheduler& scheduler() const { return scheduler_; }

  // Sends the ranks all the work that the scheduler has for them. If the scheduler is idle, this
  // audits its pages.
  void SendWork();

  // Has the ranks bring blocks to their host tiers.
  void Prefetch(rank::Restore blocks) const;

  // These take a rank's messages. An error means that the rank does not follow the protocol.
  absl::Status OnResult(int rank, rank::StepResult result);
  absl::Status OnMaskRequest(int rank, rank::MaskRequest request);
  absl::Status OnExported(int rank, const rank::Exported& exported);
  absl::Status OnRestored(int rank, const rank::Restored& restored);
  absl::Status OnAdapterRequest(int rank, const rank::AdapterRequest& request) {
    return adapters_.OnRequest(rank, request);
  }
  absl::StatusOr<Refusal> OnAdapterLoaded(int rank, const rank::AdapterLoaded& loaded);

  // Returns whether every rank has sent its result for the oldest step in flight.
  bool oldest_step_confirmed() const { return ranks_with_results_ == ranks_.size(); }
  // Commits that step, and sends the next work. After an error, the epoch must be ended.
  absl::StatusOr<std::vector<SequenceOutput>> Commit();

  // Begins to make the token masks for structured output that rank 0 has asked for, if all earlier
  // steps are committed, since the masks depend on their tokens. They are sent to every rank when
  // each is ready or overdue. Call it after Commit, once the outputs are delivered. After an error,
  // the epoch must be ended.
  absl::Status AnswerMaskRequest();

  // Returns for how long the oldest step in flight has been the oldest, or zero if there is none.
  absl::Duration StepAge() const;
  // Returns for how long the ranks have been exporting the saves of one plan, or zero.
  absl::Duration ExportAge() const;
  // Returns whether a rank has left a restore unanswered for longer than a slow store explains.
  bool RestoreIsOverdue() const;
  // Returns whether the load of an adapter has stalled for longer than the steps before it explain.
  bool AdapterIsOverdue() const;
  // Returns the error of the first page audit that failed. After that, the epoch must be ended.
  const absl::Status& audit_status() const { return audit_status_; }

 private:
  // The answers so far to one restore.
  struct RestoreAnswers {
    // Whether each rank has answered, and how many have.
    std::vector<bool> answered;
    size_t count = 0;
    // Each field is the minimum over the answers.
    rank::Restored minimum;
    bool agree = true;  // Whether all have the same number of blocks.
    // The number of blocks that the restore may save computing.
    int blocks = 0;
    absl::Time deadline;
  };

  void ExpectAnswers(const rank::Restore& restore);
  void SendMasks(rank::Masks masks) const;
  void Broadcast(rank::CoordinatorMessage message) const;

  const std::vector<const Member*> ranks_;
  const ClusterOptions& options_;
  const Clock& clock_;
  const BlockDirectory& directory_;
  Scheduler scheduler_;
  absl::Status audit_status_;

  // For each rank, the results that it has sent and that are not yet committed, oldest first.
  std::vector<std::deque<rank::StepResult>> results_;
  size_t ranks_with_results_ = 0;
  uint64_t last_committed_step_ = 0;
  absl::Time step_since_;

  // The last step for which rank 0 asked for masks.
  uint64_t last_masked_step_ = 0;
  // A request is held here until the step before its own is committed.
  std::optional<rank::MaskRequest> mask_request_;
  MaskMaker mask_maker_;

  // The steps whose saves some rank has yet to export, oldest first.
  std::deque<uint64_t> exporting_steps_;
  // For each rank, the number of those steps whose saves it has exported.
  std::vector<size_t> exported_counts_;
  absl::Time export_since_;

  // The restores that some rank has yet to answer, by id, and the sum of their blocks.
  std::map<uint64_t, RestoreAnswers> restores_;
  int64_t restoring_blocks_ = 0;

  AdapterTransfers adapters_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_EPOCH_H_
