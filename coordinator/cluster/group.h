// One tensor-parallel group: who holds each rank, the epoch, and that epoch's scheduler.
//
//   forming --(all ranks loaded)--> joining --(all ran a step)--> ready
//      ^------------(a rank is lost or fails: the epoch ends)-------'
//
// Single-threaded, with no clock and no transport.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_GROUP_H_
#define SHARDWELL_COORDINATOR_CLUSTER_GROUP_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/scheduler/scheduler.h"
#include "proto/rank.pb.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// A connected worker.
struct Member {
  std::string id;
  std::string address;  // Its IP address, as seen from here.
  rank::Register registration;
  std::function<void(const rank::CoordinatorMessage&)> send;  // Never blocks.

  v1::WorkerStatus Describe(const char* state) const;
};

struct GroupOptions {
  rank::Assign assignment;  // All but `rank` and `address`.
  bool single_host = false;
};

class Group {
 public:
  struct Events {
    std::function<void()> ready;
    // Every sequence is gone with the epoch.
    std::function<void(const absl::Status&)> epoch_ended;
    std::function<void(std::vector<SequenceOutput>)> outputs;
  };

  Group(GroupOptions options, Events events);

  // Gives the member the lowest vacant rank, if there is one.
  std::optional<int> Seat(const Member& member);
  // The rank's worker is gone, or is being sent away. Returns whether that ended an epoch.
  bool Vacate(int rank, const absl::Status& why);

  // An error means that the rank's worker is of no use, and must be sent away.
  absl::Status OnMessage(int rank, rank::WorkerMessage message);

  // Null unless the group is ready. Call Pump after changing it.
  Scheduler* scheduler() { return scheduler_.get(); }
  // Sends the ranks whatever the scheduler has for them.
  void Pump();

  void Describe(v1::ServerStatus& status) const;

 private:
  struct Seated {
    Member member;
    std::optional<rank::Loaded> loaded;
    bool joined = false;
    std::deque<rank::StepResult> results;         // That other ranks have yet to confirm.
    std::map<uint64_t, rank::Restored> restored;  // Likewise, by restore.
    v1::StoreStatus store;
  };

  absl::Status OnLoaded(Seated& seat, const rank::Loaded& loaded);
  void OnJoined(Seated& seat);
  void OnRestored(Seated& seat, const rank::Restored& restored);
  void CommitConfirmed();
  void BeginEpochIfWhole();
  void SendJoin(const std::string& unique_id);
  void EndEpoch(const absl::Status& why);
  void Broadcast(const rank::CoordinatorMessage& message) const;
  template <typename Predicate>
  bool AllRanks(Predicate predicate) const;

  const GroupOptions options_;
  const Events events_;
  std::vector<std::optional<Seated>> seats_;
  uint64_t epoch_ = 0;
  bool in_epoch_ = false;
  std::unique_ptr<Scheduler> scheduler_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_GROUP_H_
