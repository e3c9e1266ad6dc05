// The open requests, and which group has each. A request outlives epochs: when one ends, its
// sequences are withdrawn with the tokens that they have, and placed again like new ones.
//
// A request that is in flight when an epoch fails gets a strike, and three steps that give it
// tokens clear its strikes. With two it is a suspect. Suspects are tried one at a time, each alone
// in the group where it was, so further strikes fall on the guilty request only. The fourth fails
// it.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_DISPATCHER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_DISPATCHER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "coordinator/cluster/group.h"
#include "coordinator/scheduler/sequence.h"

namespace shardwell {

// Gets each output of a request's sequences. An error ends them all. It must not call back.
using Listener = std::function<void(absl::StatusOr<SequenceOutput>)>;

class Dispatcher {
 public:
  // The arguments must outlive it.
  Dispatcher(std::span<Group> groups, const Timeouts& timeouts, const Clock& clock);

  // One request's sequences, which stay together. Their ids are below 2^48.
  void Submit(std::vector<SequenceSpec> sequences, Listener listener);
  void Cancel(SequenceId id);
  void FailUnplaced(const absl::Status& why);
  void FailAll(const absl::Status& why);

  // As Group::Events.
  void OnOutputs(std::vector<SequenceOutput> outputs);
  void OnEnding(Group& group, const absl::Status& fault);

  // Gives the requests that wait to the groups that can take them. Call after every event.
  void Place();
  // Moves requests from full groups to those with room, and raises those that are starved. Call
  // several times a second, before Place.
  void Review();

  size_t open_sequences() const { return by_sequence_.size(); }
  size_t unplaced() const { return unplaced_.size() + suspects_.size(); }

 private:
  struct Request {
    SequenceId id{};
    Listener listener;
    std::set<SequenceId> open;
    std::vector<SequenceSpec> specs;  // Of the open ones, while it has no group.
    int priority = 0;
    bool raised = false;
    int strikes = 0;
    int good_steps = 0;     // Since its last strike.
    absl::Time last_token;  // Or its arrival.

    Group* group = nullptr;
    Group* last_group = nullptr;
    absl::Time unplaced_at;
    uint16_t placement = 0;
    int backlog = 0;     // What its group must compute for its next token, until that comes.
    bool begun = false;  // It has had a token.
    std::string device;  // Of its last group, like the next.
    std::string numerics_id;
    int inexact_tokens = 0;
  };

  struct Load {
    std::map<SequenceId, Request*> requests;
    int64_t backlog = 0;
    uint64_t last_turn = 0;
    absl::Time next_raise = absl::InfinitePast();
    bool changed = false;  // It must be pumped.
  };

  // The suspect that is, or is about to be, alone in a group.
  struct Trial {
    Request* suspect;
    Group* group;
  };

  bool HoldsTrial(const Group& group) const { return trial_ && trial_->group == &group; }
  bool IsOpen(const Group& group) const { return group.accepts() && !HoldsTrial(group); }
  static absl::Status Fits(const Request& request, const Group& group);
  absl::StatusOr<Group*> Route(const Request& request) const;
  void Assign(Request& request, Group& group);
  void Withdraw(Request& request);
  void Requeue(Request& request);
  void Fail(Request& request, const absl::Status& why);
  void Close(Request& request, SequenceId id);
  void Detach(Request& request);
  void EndTrialOf(const Request& request);
  void AdvanceTrial();
  void Rebalance(Group& full);
  void RaiseStarved(Group& group);

  const std::span<Group> groups_;
  const Timeouts& timeouts_;
  const Clock& clock_;
  std::map<SequenceId, Request> requests_;
  absl::flat_hash_map<SequenceId, Request*> by_sequence_;
  // Each request is in one of these three.
  std::vector<Load> loads_;  // By group.
  std::set<SequenceId> unplaced_;
  std::set<SequenceId> suspects_;
  std::optional<Trial> trial_;
  uint64_t turns_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_DISPATCHER_H_
