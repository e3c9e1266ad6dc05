// One tensor-parallel group: which worker holds each rank, and when its epochs begin and end.
//
//   waiting -> joining   when all ranks have loaded, and have left the last epoch
//   joining -> ready     when all ranks have joined the collective and run a step on it
//   either  -> waiting   when a rank is lost, fails or hands over, or a deadline passes
//
// A *seat* is the place of one rank. Besides its holder it may have a *successor*, which loads
// while the holder serves, and then takes over. A failure is *unexplained* if every rank is still
// alive afterwards, so that none is known to be its cause.
//
// A group's *size* is its number of seats, and is below its *full size* while it has shrunk. A
// group that a resize has removed has neither, and is not *active*. It keeps its index and its
// counters.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_GROUP_H_
#define SHARDWELL_COORDINATOR_CLUSTER_GROUP_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "coordinator/cluster/epoch.h"
#include "coordinator/cluster/feature_switches.h"
#include "coordinator/cluster/member.h"
#include "coordinator/cluster/options.h"

namespace shardwell {

// A part of the Cluster's state machine. It does not own its members, and is not thread-safe.
class Group {
 public:
  // The group's calls to its owner. None of them may change a group's seats.
  struct Events {
    // The group has become ready.
    std::function<void(Group&)> ready;
    // An epoch is ending. Its sequences are lost unless this call withdraws them. `fault` is OK if
    // neither a rank nor a request can be the cause, as in a handover.
    std::function<void(Group&, const absl::Status& fault)> ending;
    // An epoch failed, yet every rank is alive and left it when told to.
    std::function<void(Group&, const absl::Status& fault)> unexplained;
    // The group has met a fault that it recovers from by itself: a GPU feature failed its
    // self-check, or the pages failed their audit.
    std::function<void(Group&, const absl::Status& warning)> warning;
    // A step has been committed, and gave these outputs.
    std::function<void(std::vector<SequenceOutput>)> outputs;
    // These sequences cannot run, and must be cancelled.
    std::function<void(const Epoch::Refusal&)> refused;
    // Returns the spares that preload for the group.
    std::function<Members(const Group&)> preloaders;
  };

  struct Seat {
    Member* holder = nullptr;
    Member* successor = nullptr;
    // Whether the holder has joined the present epoch.
    bool joined = false;
  };

  // One return to service after a failure.
  struct Recovery {
    absl::Time failed_at;
    absl::Time ready_at;
    std::string cause;
  };
  static constexpr size_t kMaxRecentRecoveries = 16;

  // Whether a change of size is forced by a loss, or was chosen: a growth, a step of a resize, or a
  // reload.
  enum class Change : uint8_t { kForced, kPlanned };

  // `size` is 0 for a group that is not active yet. The references must outlive the group.
  Group(int index, int size, const ClusterOptions& options, const Clock& clock,
        const BlockDirectory& directory, Events events);

  // Makes a spare the holder of `rank`, or its successor if it has a holder, and tells it to load.
  void Add(Member& member, int rank);
  // Takes a member's seat away. If it is a holder, the epoch ends and its successor takes over.
  // `fault` is OK unless the worker is lost or at fault.
  void Remove(Member& member, const absl::Status& fault = absl::OkStatus());
  void RemoveAll();
  // Ends the epoch, blaming nothing, and gives every member its seat again, as a planned change.
  void Reload();

  // These seven are defined in group_size.cc.
  //
  // Ends the epoch, blaming nothing, and forms the group again with a seat for each of `ranks`.
  // They are its own members, spares, or null for a vacancy. Its other members unload, and become
  // spares.
  void Reform(const Members& ranks, Change change);
  // Makes the number of `ranks` the full size, and forms the group again unless it has those ranks.
  void Resize(const Members& ranks);
  // Sets the full size, and sends away any ranks beyond it. A size of 0 removes the group.
  void SetFullSize(int full_size);
  // Forms the group again at its full size, with vacancies. Its ranks load their slices of that
  // size, to be ready for the workers that return.
  void WaitAtFullSize();
  // Has a spare load a slice for the group's next size, unless it has been told to already.
  void Preload(Member& spare, RankSlice slice);
  // Ends a spare's preloading. `fault` is as in Remove.
  void RemovePreloader(Member& spare, const absl::Status& fault);
  // Takes away the seat of a member that has no room for its slice.
  void OnOutOfMemory(Member& member, const absl::Status& why);

  // Handles a message from a member, or from a spare that preloads for the group. Returns true if
  // it was routine: it was about a step, an export, a restore or an adapter, and the group is still
  // ready. An error means that the worker must be dismissed.
  absl::StatusOr<bool> OnMessage(Member& member, rank::WorkerMessage message);
  // Ends an epoch that has missed a deadline or failed its audit, hands seats over to successors
  // that have loaded, and begins an epoch if it can.
  void Advance();
  // If a worker has been checking one GPU feature for the group for a whole step timeout, switches
  // that feature off and returns the worker, which must be restarted. Otherwise returns null.
  Member* SwitchOffHungFeature();

  int index() const { return index_; }
  // Returns whether the group is set aside for long prompts.
  bool prefills() const { return index_ < options_.prefill.groups; }
  const std::vector<Seat>& seats() const { return seats_; }
  int size() const { return static_cast<int>(seats_.size()); }
  int full_size() const { return full_size_; }
  bool active() const { return full_size_ > 0; }
  Members HoldersAndSuccessors() const;
  // Returns the holders that have not asked to leave.
  Members StayingHolders() const;
  // Returns the number of seats that have no holder.
  int vacancies() const;
  // Returns the holder of the lowest rank that has one, or null if no rank has.
  const Member* AnyHolder() const;
  // Returns the kind of device of a group that has a holder.
  const std::string& device() const { return AnyHolder()->prepared->device(); }
  // Returns when the group last went from having no vacancy to having one.
  absl::Time incomplete_since() const { return incomplete_since_; }
  // Returns whether the group has a vacancy because its workers have left as they were told to, and
  // none of the ranks that it last served with is still there.
  bool abandoned() const { return abandoned_ && vacancies() > 0; }
  // Returns whether the holders are on several hosts, or were before the group shrank and may be
  // again.
  bool spans_hosts() const { return spans_hosts_; }
  // Returns whether the group may take ranks from other hosts. `member` shows the group's device.
  bool MayTakeFromOtherHosts(const Member& member) const {
    return !member.prepared->accelerated() || options_.remote_spares || spans_hosts_;
  }
  // Returns the holder to replace if unexplained failures keep recurring, and otherwise null.
  const Member* MostSuspectedHolder() const;

  // Returns the present epoch, or null unless the group is ready.
  Epoch* epoch() const { return epoch_.get(); }
  // These three need a group that is ready.
  Scheduler& scheduler() const { return epoch_->scheduler(); }
  const std::string& numerics_id() const { return AnyHolder()->loaded->numerics_id(); }
  int open_sequences() const { return scheduler().num_running() + scheduler().num_waiting(); }
  // Returns whether the group is ready, and no rank is about to leave without a successor.
  bool accepts_requests() const;
  // Returns whether the group has all its ranks, and is not ready yet.
  bool starting() const { return active() && epoch_ == nullptr && vacancies() == 0; }
  bool has_served() const { return !served_sizes_.empty(); }
  // If the group has been ready at its full size, returns the least memory that a rank had then.
  std::optional<int64_t> ProvenMemory() const;
  // Returns whether the group has been formed again at some size, and has not been ready since.
  bool changing_size() const { return change_.has_value(); }
  // Returns whether the group is starting after a planned change, has lost no rank since, and has
  // not run out of attempts to join.
  bool reloading_by_plan() const {
    return change_ == Change::kPlanned && starting() && !cannot_start();
  }
  // Returns whether the group is changing size, and its ranks keep failing to join.
  bool cannot_start() const;
  // Returns the most tokens of one sequence that the pools hold, or 0 unless the group is ready.
  int64_t pool_tokens() const;
  const std::string& last_failure() const { return history_.last_failure(); }
  // Returns the group's last kMaxRecentRecoveries, the latest first.
  const std::deque<Recovery>& recent_recoveries() const { return recent_recoveries_; }

  // Returns the sum of the scheduler's counters over all epochs.
  SchedulerCounters counters() const;
  // Returns the group's entry in the server's status. It is defined in describe.cc.
  v1::GroupStatus Describe() const;

 private:
  void MakeSpare(Member& member);
  absl::Status OnLoaded(Member& member, const rank::Loaded& loaded);
  absl::StatusOr<bool> OnWorkMessage(int rank, rank::WorkerMessage message);
  void OnFailure(Member& member, const rank::Failure& failure);
  void CommitConfirmedStep();
  void HandOverToSuccessors();
  bool SharesMemory() const;
  bool StaysOnOneHost() const;
  void CheckDeadlines();
  void CheckAudit();
  void BeginEpoch();
  void SendJoin(const std::string& unique_id);
  void OnJoined(int rank);
  void EndUnexplained(const absl::Status& fault);
  void NoteFailure(const absl::Status& fault);
  void EndEpoch(const absl::Status& fault);

  // These are defined in group_features.cc.
  absl::Status OnFeatureCheck(Member& member, const rank::FeatureCheck& check);
  void SwitchOffFeature(GpuFeature feature, const Member& reporter, std::string_view why);
  void SuspectFeature(GpuFeature feature, const Member& reporter, std::string_view why);
  void BlameCheckForLoss(const Member& member, const absl::Status& fault);
  Members MembersAndPreloaders() const;
  void ResendSeats();

  const int index_;
  const ClusterOptions& options_;
  const Clock& clock_;
  const BlockDirectory& directory_;
  const Events events_;
  int full_size_;
  std::vector<Seat> seats_;
  // This is set from a call of Reform or Reload until the group is ready. A loss makes the change
  // forced.
  std::optional<Change> change_;
  // How often the ranks have failed to join since then, or since one of them was lost.
  int failed_starts_ = 0;
  absl::Time incomplete_since_;
  bool abandoned_ = false;
  bool spans_hosts_ = false;
  FeatureSwitches switches_{options_.disabled_gpu_features};

  // The number of the last epoch that began.
  uint64_t epoch_number_ = 0;
  // This is set while the ranks are joining.
  std::optional<absl::Time> joining_since_;
  // Whether rank 0 has been asked for NCCL's unique id, and has yet to send it.
  bool awaits_unique_id_ = false;
  std::unique_ptr<Epoch> epoch_;
  // Why the last epoch failed. It is cleared if a rank turns out to be the cause, or once reported.
  absl::Status unexplained_fault_;
  // No epoch begins before this time.
  absl::Time next_attempt_at_ = absl::InfinitePast();

  // The sum of the counters of the epochs that have ended.
  SchedulerCounters past_counters_;
  // For each size at which the group has been ready, the least memory that a rank had the last
  // time.
  std::map<int, int64_t> served_sizes_;
  // When the failure happened from which the group has yet to recover.
  std::optional<absl::Time> failed_at_;
  std::deque<Recovery> recent_recoveries_;
  // The fields of the group's status that count steps, failures and recoveries.
  v1::GroupStatus history_;
};

// A cluster's groups, by index. None is ever destroyed or moved.
using Groups = std::deque<Group>;

// Returns the member of each rank in a group of `size`, or null where `members` run out. A member
// gets the rank whose slice it holds, if it can, and the others follow in their order.
Members ArrangeByRank(const Members& members, int size);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_GROUP_H_
