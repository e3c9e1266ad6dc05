// The policy by which requests share a group's steps, slots and pages. It only ranks sequences: the
// Scheduler plans their rows, and the CacheManager knows what fits.
//
// - Every running decode gets its token first. Drafts may take up to half of the rest of a step's
//   budget, and whatever the prefills leave.
// - Prefills share their budget through two lanes. One half goes to the requests in the order of
//   their turns, so that none starves. The other half goes to the shortest, so that they wait for
//   no long one. Equal prompts are in the same order in both, and so finish one after another.
// - A waiting sequence may displace a running one of a worse priority, or one of a request of its
//   own priority that holds at least two slots more than its own. Each displacement makes the
//   shares more even, so they cannot go in circles.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_FAIR_SHARE_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_FAIR_SHARE_H_

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <queue>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "coordinator/scheduler/sequence.h"

namespace shardwell {

// A state machine with no clock. It is not thread-safe.
class FairShare {
 public:
  enum class Lane : uint8_t { kInTurn, kShortestFirst };

  // A request's place in the kInTurn lane: the latest request that had arrived when it took that
  // place, and a number that orders the requests that went to the back behind that one.
  using Turn = std::pair<SequenceId, uint64_t>;

  // A sequence that wants a part of a step's prefill budget. The least is served first.
  struct Contender {
    int priority = 0;
    bool lacks_promise = true;
    // In kInTurn, the slots that a waiting sequence's request holds. In kShortestFirst, tokens.
    int64_t weight = 0;
    Turn turn;
    SequenceId id{};
    bool waiting = false;

    friend auto operator<=>(const Contender&, const Contender&) = default;
  };
  using Line = std::priority_queue<Contender, std::vector<Contender>, std::greater<>>;

  // A running sequence, and the tokens that it must compute before it is of use to anyone.
  struct Prefill {
    const SequenceSpec* spec;
    int tokens;
  };

  // Returns the part of `budget`, which is what the decodes have left, that goes to prefills.
  static int PrefillBudget(int budget, int wanted_drafts);
  // Returns the part of the prefills' `budget` that kInTurn gets. kShortestFirst gets all the rest.
  static int InTurnBudget(int budget) { return budget - budget / 2; }

  // `slots` is the most sequences that run at once.
  explicit FairShare(int slots);

  // These report that a sequence arrives or ends, joins or leaves the queue, and gets or gives up a
  // slot. `tokens` is about how many it would have to compute. One that ends must have left the
  // queue and its slot.
  void Open(const SequenceSpec& spec);
  void Close(const SequenceSpec& spec);
  void Enqueue(const SequenceSpec& spec, int tokens);
  void Dequeue(const SequenceSpec& spec);
  void Start(const SequenceSpec& spec);
  void Stop(const SequenceSpec& spec);

  // Notes that others were displaced for this waiting sequence. Until it leaves the queue, it is
  // the first of its priority in both lanes, so that they do not take their pages back.
  void Promise(const SequenceSpec& spec) { RequestOf(spec).has_promise = true; }
  bool HasPromise(const SequenceSpec& spec) const { return RequestOf(spec).has_promise; }

  // Returns the order in which a lane serves the first waiting sequence of each request. If there
  // is no free slot, it leaves out those that could displace nobody.
  Line LineUpWaiting(Lane lane, bool has_free_slot) const;
  // These add to `line`: prefills, which may be in it already with more tokens, and the next
  // waiting sequence of a request once `spec` has left the queue.
  void LineUpPrefills(Lane lane, std::span<const Prefill> prefills, Line& line) const;
  void LineUpNext(Lane lane, const SequenceSpec& spec, Line& line) const;

  // Returns the running sequence that is preempted first: the latest of the request that holds the
  // most slots at the worst priority. There must be one.
  SequenceId FirstToPreempt() const { return WorstHold().id; }
  // Returns the running sequences that a waiting one may displace, in the order of preemption.
  std::vector<SequenceId> Displaceable(const SequenceSpec& spec) const;
  // Returns the running sequences that it may not displace, but whose turn comes after its own.
  std::vector<SequenceId> Overtakers(const SequenceSpec& spec) const;

  bool has_waiting() const { return waiting_ > 0; }
  // Returns up to `count` of the waiting sequences, by priority and then by arrival.
  std::vector<SequenceId> FirstWaiting(size_t count) const;
  // Returns the last waiting sequence in that order, if there is one.
  std::optional<SequenceId> LastWaiting() const;

 private:
  // The sequences of one client's request that have the same priority.
  struct Request {
    int priority = 0;
    Turn turn;
    int open = 0;
    // The number of times that one of its sequences has been given a slot.
    int starts = 0;
    bool has_promise = false;
    std::set<SequenceId> running;
    // The tokens that each waiting sequence would have to compute, and their sum.
    std::map<SequenceId, int> waiting;
    int64_t waiting_tokens = 0;
  };

  // A running sequence's hold on its slot. The greatest is preempted first.
  struct Hold {
    int priority = 0;
    // The number of earlier sequences of its request that are running.
    int siblings_before = 0;
    SequenceId id{};

    friend auto operator<=>(const Hold&, const Hold&) = default;
  };

  using RequestKey = std::pair<int, SequenceId>;
  static RequestKey KeyOf(const SequenceSpec& spec) { return {spec.priority, spec.request_id()}; }
  Request& RequestOf(const SequenceSpec& spec) { return requests_.at(KeyOf(spec)); }
  const Request& RequestOf(const SequenceSpec& spec) const { return requests_.at(KeyOf(spec)); }

  static Contender FirstWaitingOf(const Request& request, Lane lane);
  static bool MayDisplace(const Request& request, const Hold& hold);
  Hold WorstHold() const;

  const int starts_per_turn_;
  std::map<RequestKey, Request> requests_;
  // The number of sequences in the queue.
  int waiting_ = 0;
  // The latest turn that any request has taken.
  Turn last_turn_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_FAIR_SHARE_H_
