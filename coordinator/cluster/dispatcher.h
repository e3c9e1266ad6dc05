// The open requests, and which group has each. A request outlives epochs: when one ends, its
// sequences are withdrawn with the tokens that they have, and placed again like new ones.
//
// The dispatcher also finds a request that makes ranks fail. A request that is in flight when an
// epoch fails gets a *strike*, and three steps that give it tokens clear its strikes. With two
// strikes it is a *suspect*. Suspects are *isolated* one at a time: each runs alone in the group
// where it was, so that further strikes fall only on the request that causes them. The fourth
// strike fails the request.
//
// A long prompt is *handed off*. Its request waits while a *stand-in* computes the prompt's whole
// blocks in a prefill group, and the group that is expected to decode fetches them as they come.
// The request is then placed like a new one, and finds its prefix in the host tiers. So no token
// depends on a hand-off: whatever part of it fails is computed where the request decodes.
// A prefill group takes only as many tokens as its host tier can keep until they have been fetched.
// Further long prompts are *held*.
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

// Gets each output of a request's sequences, or an error that ends them all. It must not call into
// the cluster.
using Listener = std::function<void(absl::StatusOr<SequenceOutput>)>;

// A part of the Cluster's state machine. It is not thread-safe.
class Dispatcher {
 public:
  // The arguments must outlive the dispatcher.
  Dispatcher(Groups& groups, const ClusterOptions& options, const Clock& clock,
             const BlockDirectory& directory);

  // Takes one request's sequences, which always run in the same group. Their ids are below 2^48.
  void Submit(std::vector<SequenceSpec> sequences, Listener listener, PhaseListener phases);
  // Ends one sequence with no further output. An unknown id is ignored.
  void Cancel(SequenceId id);
  // These end, with the error `why`, the requests that wait for a group, and all requests. The
  // first leaves those that are paused.
  void FailUnplaced(const absl::Status& why);
  void FailAll(const absl::Status& why);

  // The requests that are submitted between these two calls are *paused*: no group gets them.
  void Pause() { pausing_ = true; }
  void Resume();

  // These handle the Group::Events of the same names.
  void OnOutputs(std::vector<SequenceOutput> outputs);
  void OnRefused(const Epoch::Refusal& refusal);
  void OnEnding(Group& group, const absl::Status& fault);

  // Takes all requests from a group that is ready, but accepts no more. They are placed once its
  // ranks have put their blocks into their host tiers, or once its epoch has ended.
  void Evacuate(Group& group);
  // Call this when the host tier of a rank of a prefill group that is ready has changed.
  void SendComputedBlocks(const Group& prefiller);

  // Gives the unplaced requests to groups that can take them, and has each group whose sequences
  // have changed send its work. Call it after every event.
  void PlaceRequests();
  // Moves requests from full groups to those with room, promotes those that are starved, and hands
  // off those that are held, if it can. Call it several times a second, before PlaceRequests.
  void ReviewQueues();
  // Call this after adding a group.
  void OnGroupAdded() { loads_.resize(groups_.size()); }
  // Starts anew the time for which requests wait for a group that suits them. Call it while the
  // groups are away for a reason that is no failure.
  void RenewPatience() { patience_renewed_at_ = clock_.now; }
  // Has new requests wait that need a pool of more than `tokens`, even if some group has one.
  void HoldRequestsBeyond(std::optional<int64_t> tokens) { hold_beyond_ = tokens; }

  // Returns the most tokens that a pool must hold for any request that a group has had.
  int64_t LongestRequest() const;
  // Returns whether any request has been recovering, or in a hand-off, ever `since` some time. It
  // may yet fetch blocks from the group that it came from.
  bool HasRequestsInTransit(absl::Time since) const;
  size_t open_sequences() const { return by_sequence_.size(); }
  size_t unplaced_requests() const {
    return unplaced_.size() + suspects_.size() + held_.size() + paused_.size();
  }
  bool has_unpaused_requests() const { return requests_.size() > paused_.size(); }

 private:
  // A request with this many strikes is isolated, and with this many it fails.
  static constexpr int kSuspectStrikes = 2;
  static constexpr int kFatalStrikes = 4;
  // A request is starved if it has had no token for this long, behind those of a better priority.
  static constexpr absl::Duration kStarvedAfter = absl::Seconds(30);

  // A stand-in that a prefill group has.
  struct HandOff {
    SequenceTokens tokens;
    // The group that is expected to decode, and the number of blocks that it has, or was told of.
    Group* decoder = nullptr;
    size_t sent_blocks = 0;
  };

  // One plan's saves in the present epoch of a group, numbered as in StoreTraffic.
  struct AwaitedExport {
    const Group* group = nullptr;
    uint64_t number = 0;
  };

  struct Request {
    // A request goes by the id of its first sequence.
    SequenceId id{};
    Listener listener;
    PhaseListener phases;
    std::optional<Phase> phase;
    absl::Time phase_since;
    // The sequences that have not ended.
    std::set<SequenceId> open;
    // Their specs are kept here while the request is unplaced or has a stand-in, and otherwise by
    // its scheduler.
    std::vector<SequenceSpec> specs;
    int priority = 0;
    // Whether it was starved, and so has been given the best priority that its group had.
    bool promoted = false;
    int strikes = 0;
    // The number of steps that have given it tokens since its last strike.
    int good_steps = 0;
    // When it last got a token, or else when it arrived.
    absl::Time last_token;

    // The group that has it, which is null while it is unplaced, and the one that had it before.
    Group* group = nullptr;
    Group* last_group = nullptr;
    // When it arrived, or last lost its group.
    absl::Time unplaced_at;
    // The number of times that it has been given to a group.
    uint16_t placement = 0;
    // The tokens that its group must compute before its next output. It is 0 once that has come.
    int backlog = 0;
    // The tokens that a pool must hold for its longest sequence. If it has no limit of its own,
    // they are those that it has so far.
    int pool_tokens = 0;
    bool has_limit = false;
    bool has_output = false;
    // The device and the numerics id of the last group that it was given to.
    std::string device;
    std::string numerics_id;
    // This is its prompt's length once it has moved between numerics ids in mid-answer, or else 0.
    int inexact_tokens = 0;

    // This is set while `group` has the request's stand-in, and not the request itself.
    std::optional<HandOff> hand_off;
    // Whether a stand-in has ended since it last lost a group. It then gets no other.
    bool prefilled = false;
    // While it is unplaced, it waits for this export of its blocks to end.
    std::optional<AwaitedExport> awaited;
    // The group whose host tier must keep its blocks, from when its stand-in is added there until
    // the request itself starts, and otherwise null.
    Group* prefiller = nullptr;
  };

  // The requests that one group has.
  struct GroupLoad {
    std::map<SequenceId, Request*> requests;
    // The sum of their backlogs.
    int64_t backlog = 0;
    // The number of other groups' stand-ins whose requests are expected here.
    int incoming = 0;
    // The requests whose `prefiller` this is, with the tokens of their stand-ins.
    std::map<const Request*, int> unfetched;
    // The value of assignments_ when the group was last given a request.
    uint64_t last_assignment = 0;
    absl::Time next_starvation_check = absl::InfinitePast();
    // Whether its scheduler has changed since it last sent its work.
    bool changed = false;
  };

  // What has been looked up of a request's prefix while it is being placed.
  struct Prefix {
    // The tags of the whole blocks that it could take from host tiers.
    std::vector<BlockTag> tags;
    // The tokens of it that each group's radix cache has, and the blocks that ranks of each
    // numerics id could get from host tiers. They are filled as they are asked for.
    std::map<const Group*, int> pooled_tokens;
    std::map<std::string, size_t> reachable_blocks;
  };

  // The suspect that is alone in a group, or will be once that group is idle.
  struct Isolation {
    Request* suspect;
    Group* group;
  };

  bool IsIsolating(const Group& group) const { return isolation_ && isolation_->group == &group; }
  bool IsAvailable(const Group& group) const {
    return group.accepts_requests() && !IsIsolating(group);
  }
  Request& RequestOf(SequenceId placed_id);
  void Enter(Request& request, Phase phase) const;
  void OnSchedulerPhase(Request& request, SequenceId id, Phase phase);
  void Place(Request& request);
  void Attach(Request& request, Group& group, Prefix& prefix);
  void Assign(Request& request, Group& group, Prefix prefix = {});
  void Withdraw(Request& request);
  void Requeue(Request& request);
  void Interrupt(Request& request);
  void Fail(Request& request, const absl::Status& why);
  void CloseSequence(Request& request, SequenceId id);
  void Detach(Request& request);
  void EndIsolationOf(const Request& request);
  void AdvanceIsolation();
  void Rebalance(Group& full);
  void PromoteStarved(Group& group);

  // These are defined in dispatcher_route.cc.
  static absl::Status CheckFits(const Request& request, const Group& group);
  absl::Status ExplainMisfit(const Request& request, const absl::Status& misfit) const;
  Prefix PrefixOf(const Request& request) const;
  static int PooledTokens(const Request& request, const Group& group, Prefix& prefix);
  size_t ReachableBlocks(const Group& group, Prefix& prefix) const;
  absl::StatusOr<std::vector<Group*>> GroupsFor(const Request& request) const;
  Group& ChooseCheapest(std::span<Group* const> groups, const Request& request,
                        Prefix& prefix) const;

  // These are defined in dispatcher_hand_off.cc.
  std::vector<Group*> PrefillersFor(const Request& request, const Group& decoder,
                                    Prefix& prefix) const;
  bool HasRoomFor(const Request& request, const Group& prefiller) const;
  bool TryHandOff(Request& request, Group& decoder, Prefix& prefix);
  void AddStandIn(Request& request, Group& prefiller, Group& decoder, Prefix& prefix);
  void PromoteStarvedHeld();
  void ReleaseHeld();
  void ForgetPrefiller(Request& request);
  void OnPrefilled(Request& request, const SequenceOutput& output);
  void WithdrawStandIn(Request& request);
  static bool AwaitsExport(const Request& request);

  Groups& groups_;
  const ClusterOptions& options_;
  const Clock& clock_;
  const BlockDirectory& directory_;
  std::map<SequenceId, Request> requests_;
  absl::flat_hash_map<SequenceId, Request*> by_sequence_;
  // Each request is in one of these five. The loads are indexed by group.
  std::vector<GroupLoad> loads_;
  std::set<SequenceId> unplaced_;
  std::set<SequenceId> suspects_;
  std::set<QueueOrder> held_;
  std::set<SequenceId> paused_;
  bool pausing_ = false;
  std::optional<Isolation> isolation_;
  // The number of times that any request has been given to a group.
  uint64_t assignments_ = 0;
  std::optional<int64_t> hold_beyond_;
  absl::Time patience_renewed_at_ = absl::InfinitePast();
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_DISPATCHER_H_
