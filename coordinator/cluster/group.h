// One tensor-parallel group: who holds each rank, and its epochs.
//
//   waiting --(all ranks have loaded, and left the last epoch)--> joining --(all ran a step)-->
//   ready
//      ^-----------(a rank is lost, fails or hands over, or a deadline passes)-------------------'
//
// A rank may have a successor, which loads while the holder serves, and then takes over.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_GROUP_H_
#define SHARDWELL_COORDINATOR_CLUSTER_GROUP_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/cluster/epoch.h"
#include "coordinator/cluster/feature_switches.h"
#include "coordinator/cluster/member.h"
#include "coordinator/cluster/options.h"

namespace shardwell {

class Group {
 public:
  // None of them may change a group's seats.
  struct Events {
    std::function<void(Group&)> ready;
    // Its sequences go with the epoch unless they are withdrawn now. `fault` is OK for a handover.
    std::function<void(Group&, const absl::Status& fault)> ending;
    // An epoch failed, yet every rank is alive and left it when told to.
    std::function<void(Group&, const absl::Status& fault)> unexplained;
    // A GPU feature has failed its self-check, and the group goes on without it.
    std::function<void(Group&, const absl::Status& warning)> switched_off;
    std::function<void(std::vector<SequenceOutput>)> outputs;
  };

  struct Seat {
    Member* holder = nullptr;
    Member* successor = nullptr;
    bool joined = false;
  };

  // The references must outlive the group.
  Group(int index, const ClusterOptions& options, const Clock& clock, Events events);

  // Makes a spare the rank's holder, or else its successor.
  void Add(Member& member, int rank);
  // `fault` is OK unless the worker is lost or at fault.
  void Remove(Member& member, const absl::Status& fault = absl::OkStatus());
  void RemoveAll();

  // Whether the message was about a step, an export or a restore, and the group is still ready. An
  // error means that the worker must be sent away.
  absl::StatusOr<bool> OnMessage(Member& member, rank::WorkerMessage message);
  // Does what the time and the workers' states allow.
  void Advance();
  // If a rank has been checking one GPU feature for a whole step timeout, switches that feature off
  // and returns the rank, which must be restarted. Otherwise returns null.
  Member* SwitchOffHungFeature();

  int index() const { return index_; }
  const std::vector<Seat>& seats() const { return seats_; }
  int vacancies() const;
  // The lowest rank's; null if there is none.
  const Member* AnyHolder() const;
  // Since when it has had a vacancy.
  absl::Time incomplete_since() const { return incomplete_since_; }
  // As of when it last had none.
  bool spans_hosts() const { return spans_hosts_; }
  // The rank to replace, if epochs keep failing unexplained.
  const Member* Scapegoat() const;

  // Null unless it is ready.
  Epoch* epoch() const { return epoch_.get(); }
  // It is ready, and no rank is about to leave without a successor.
  bool accepts() const;
  // It has all its ranks, and is not ready yet.
  bool starting() const { return epoch_ == nullptr && vacancies() == 0; }

  SchedulerCounters counters() const;
  v1::GroupStatus Describe() const;

 private:
  // The holders and their successors.
  std::vector<Member*> Members() const;
  void SendSeat(Member& member);
  void Release(Member& member);
  absl::Status OnLoaded(Member& member, const rank::Loaded& loaded);
  void OnFailure(Member& member, const rank::Failure& failure);
  void CommitConfirmed();
  void HandOver();
  bool SharesMemory() const;
  bool StaysOnOneHost() const;
  void CheckDeadlines();
  void BeginEpoch();
  void SendJoin(const std::string& unique_id);
  void OnJoined(int rank);
  void EndUnexplained(const absl::Status& fault);
  void EndEpoch(const absl::Status& fault);

  // In group_features.cc.
  absl::Status OnFeatureCheck(Member& member, const rank::FeatureCheck& check);
  void SwitchOff(GpuFeature feature, const Member& witness, std::string_view why);
  // Switches the feature off the second time, and has the ranks try again the first.
  void Suspect(GpuFeature feature, const Member& witness, std::string_view why);
  void SeatAllAgain();

  const int index_;
  const ClusterOptions& options_;
  const Clock& clock_;
  const Events events_;
  std::vector<Seat> seats_;
  absl::Time incomplete_since_;
  bool spans_hosts_ = false;
  FeatureSwitches switches_{options_.disabled_gpu_features};

  uint64_t number_ = 0;  // Of the last epoch that began.
  std::optional<absl::Time> joining_since_;
  bool awaits_unique_id_ = false;
  std::unique_ptr<Epoch> epoch_;
  absl::Status unexplained_;  // Why the last one ended, until a rank turns out to be the cause.
  absl::Time not_before_ = absl::InfinitePast();

  SchedulerCounters past_counters_;
  bool has_served_ = false;
  std::optional<absl::Time> failed_at_;
  v1::GroupStatus history_;  // The fields on steps, failures and recoveries.
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_GROUP_H_
