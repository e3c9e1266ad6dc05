// All of the coordinator's decisions: which workers there are, which groups they form, and where
// each request runs. A single-threaded state machine with no clock or transport of its own, so the
// simulator runs it as it is.
//
//   starting --(a group is ready)--> open --(Stop)--> draining --(no request is left)--> closing
#ifndef SHARDWELL_COORDINATOR_CLUSTER_CLUSTER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_CLUSTER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/cluster/dispatcher.h"
#include "coordinator/cluster/group.h"
#include "coordinator/cluster/member.h"
#include "coordinator/cluster/options.h"
#include "coordinator/cluster/roster.h"

namespace shardwell {

class Cluster {
 public:
  // More are refused with RESOURCE_EXHAUSTED.
  static constexpr size_t kMaxOpenSequences = 8192;

  // None may call back.
  struct Events {
    std::function<void(bool)> ready;  // When that changes.
    std::function<void(const v1::ServerStatus&)> opened;
    std::function<void(const std::string&)> news;
    // `lasting` if a worker that is started again would only meet it again.
    std::function<void(const absl::Status&, bool lasting)> fault;
  };

  // `clock` must outlive it.
  Cluster(ClusterOptions options, const Clock& clock, Events events);

  void Submit(std::vector<SequenceSpec> sequences, Listener listener);
  void Cancel(SequenceId id);

  // Messages from a worker that has been fenced off are ignored, and so is its Detach.
  WorkerId Attach(Link link, rank::Register registration);
  void Deliver(WorkerId id, rank::WorkerMessage message);
  void Detach(WorkerId id);

  // Sends heartbeats and enforces deadlines. Call about ten times a second.
  void Tick();

  // Takes no more requests, lets the open ones finish in the shutdown timeout, and then has the
  // workers finish their saves and go.
  void Stop();
  bool stopped() const { return phase_ == Phase::kClosing && roster_.empty(); }

  v1::ServerStatus Describe() const;
  const std::vector<Group>& groups() const { return groups_; }

 private:
  enum class Phase : uint8_t { kStarting, kOpen, kDraining, kClosing };

  std::vector<Group> MakeGroups();
  absl::Status CheckAdmission(size_t sequences) const;
  absl::Status NoGroup() const;
  absl::StatusOr<bool> Handle(Member& member, rank::WorkerMessage message);
  void VerifyWeights();
  void Unseat(Member& member, const absl::Status& why, bool lasting);
  void Dismiss(Member& member, const absl::Status& why, rank::Dismiss::Then then);
  void Fence(Member& member, const absl::Status& why);
  void CheckDeadlines(Member& member);
  void Settle();
  void ReleaseIfDrained(Member& member);
  bool CanOpen() const;
  void UpdateReadiness();
  void AdvanceStop();

  const ClusterOptions options_;
  const Clock& clock_;
  const Events events_;
  Roster roster_;
  std::vector<Group> groups_ = MakeGroups();
  Dispatcher dispatcher_{groups_, options_.timeouts, clock_};

  Phase phase_ = Phase::kStarting;
  bool ready_ = false;
  uint64_t attached_ = 0;
  absl::Time first_seating_ = absl::InfinitePast();
  absl::Time last_accepting_;  // When a group was last seen to take requests.
  absl::Time next_heartbeat_ = absl::InfinitePast();
  absl::Time drain_until_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_CLUSTER_H_
