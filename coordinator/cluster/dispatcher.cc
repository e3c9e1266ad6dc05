#include "coordinator/cluster/dispatcher.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/log/check.h"
#include "base/status.h"
#include "coordinator/cluster/placed_id.h"

namespace shardwell {
namespace {

// This many steps that give a request tokens clear its strikes. One would not do: resuming is a
// prefill, which does not show that decoding the request is harmless.
constexpr int kClearingSteps = 3;
constexpr absl::Duration kStarvationCheckPeriod = absl::Seconds(1);

// Returns the tokens that a pool must hold to take the sequence. Its last token needs no page.
int PoolTokensFor(const SequenceSpec& spec) {
  return spec.max_length.value_or(spec.length() + 1) - 1;
}

}  // namespace

Dispatcher::Dispatcher(Groups& groups, const ClusterOptions& options, const Clock& clock,
                       const BlockDirectory& directory)
    : groups_(groups),
      options_(options),
      clock_(clock),
      directory_(directory),
      loads_(groups.size()) {}

void Dispatcher::Submit(std::vector<SequenceSpec> sequences, Listener listener,
                        PhaseListener phases) {
  const SequenceId id = sequences[0].id;
  Request& request = requests_[id] = {.id = id,
                                      .listener = std::move(listener),
                                      .phases = std::move(phases),
                                      .priority = sequences[0].priority,
                                      .last_token = clock_.now,
                                      .unplaced_at = clock_.now};
  for (SequenceSpec& spec : sequences) {
    spec.request = spec.request.value_or(id);
    spec.on_phase =
        std::bind_front(&Dispatcher::OnSchedulerPhase, this, std::ref(request), spec.id);
    request.open.insert(spec.id);
    by_sequence_[spec.id] = &request;
    request.pool_tokens = std::max(request.pool_tokens, PoolTokensFor(spec));
    request.has_limit = spec.max_length.has_value();
  }
  request.specs = std::move(sequences);
  std::set<SequenceId>& queue = pausing_ ? paused_ : unplaced_;
  queue.insert(id);
  Enter(request, Phase::kQueued);
}

void Dispatcher::Resume() {
  pausing_ = false;
  for (const SequenceId id : paused_) {
    Request& request = requests_.at(id);
    request.unplaced_at = clock_.now;
    request.last_token = clock_.now;
  }
  unplaced_.merge(paused_);
}

// A stand-in has the id of its request's first sequence, which may have been cancelled.
Dispatcher::Request& Dispatcher::RequestOf(SequenceId placed_id) {
  const auto it = by_sequence_.find(OriginalId(placed_id));
  return it != by_sequence_.end() ? *it->second : requests_.at(OriginalId(placed_id));
}

void Dispatcher::Enter(Request& request, Phase phase) const {
  if (request.phase == phase) return;
  request.phase = phase;
  request.phase_since = clock_.now;
  if (!request.phases) return;
  const Group* group = request.group;
  request.phases(phase, group != nullptr ? std::optional(group->index()) : std::nullopt);
}

// A recovery and a hand-off each span the waits and restores that they consist of.
void Dispatcher::OnSchedulerPhase(Request& request, SequenceId id, Phase phase) {
  if (phase == Phase::kPrefill && !request.hand_off) ForgetPrefiller(request);
  if (id != *request.open.begin()) return;
  if (phase == Phase::kDecode) {
    if (!request.hand_off) Enter(request, phase);
    return;
  }
  if (request.phase == Phase::kRecovery) return;
  if (request.phase != Phase::kHandOff || phase == Phase::kPrefill) Enter(request, phase);
}

void Dispatcher::Cancel(SequenceId id) {
  const auto it = by_sequence_.find(id);
  if (it == by_sequence_.end()) return;
  Request& request = *it->second;
  if (request.group != nullptr) {
    if (!request.hand_off) {
      request.group->scheduler().Cancel(PlacedId(id, request.placement));
    } else if (request.open.size() == 1) {
      WithdrawStandIn(request);
    }
    loads_[request.group->index()].changed = true;
  }
  std::erase_if(request.specs, [id](const SequenceSpec& spec) { return spec.id == id; });
  CloseSequence(request, id);
}

void Dispatcher::Fail(Request& request, const absl::Status& why) {
  request.listener(why);
  for (const SequenceId id : std::set(request.open)) Cancel(id);
}

void Dispatcher::FailUnplaced(const absl::Status& why) {
  for (const std::set<SequenceId>* ids : {&unplaced_, &suspects_}) {
    while (!ids->empty()) Fail(requests_.at(*ids->begin()), why);
  }
  while (!held_.empty()) Fail(requests_.at(held_.begin()->second), why);
}

void Dispatcher::FailAll(const absl::Status& why) {
  while (!requests_.empty()) Fail(requests_.begin()->second, why);
}

// Forgets a sequence that has ended. If it was the request's last, this destroys `request`.
void Dispatcher::CloseSequence(Request& request, SequenceId id) {
  by_sequence_.erase(id);
  request.open.erase(id);
  if (!request.open.empty()) return;
  EndIsolationOf(request);
  ForgetPrefiller(request);
  Detach(request);
  const SequenceId request_id = request.id;
  requests_.erase(request_id);
}

// Removes a request from whichever of the five places it is in. It leaves the scheduler alone.
void Dispatcher::Detach(Request& request) {
  unplaced_.erase(request.id);
  suspects_.erase(request.id);
  paused_.erase(request.id);
  held_.erase({request.priority, request.id});
  request.awaited.reset();
  if (request.hand_off) --loads_[request.hand_off->decoder->index()].incoming;
  request.hand_off.reset();
  if (request.group == nullptr) return;
  GroupLoad& load = loads_[request.group->index()];
  load.requests.erase(request.id);
  load.backlog -= request.backlog;
  request.backlog = 0;
  request.last_group = request.group;
  request.group = nullptr;
}

void Dispatcher::OnOutputs(std::vector<SequenceOutput> outputs) {
  for (SequenceOutput& output : outputs) {
    Request& request = RequestOf(output.id);
    if (request.hand_off) {
      OnPrefilled(request, output);
      continue;
    }
    const SequenceId id = OriginalId(output.id);
    output.id = id;
    const bool ends = output.finish != Finish::kNone;
    request.has_output = true;
    request.last_token = clock_.now;
    loads_[request.group->index()].backlog -= std::exchange(request.backlog, 0);
    // Only the first open sequence counts, so that a step counts once for all of a request's
    // choices.
    const bool counts = id == *request.open.begin();
    if (counts && !request.has_limit) request.pool_tokens += static_cast<int>(output.tokens.size());
    if (counts && request.strikes > 0) {
      ++request.good_steps;
      if (request.good_steps == kClearingSteps) {
        request.strikes = 0;
        EndIsolationOf(request);
      }
    }
    output.inexact_tokens = std::max(output.inexact_tokens, request.inexact_tokens);
    request.listener(std::move(output));
    if (ends) CloseSequence(request, id);
  }
}

void Dispatcher::OnRefused(const Epoch::Refusal& refusal) {
  std::set<SequenceId> ids;
  for (const SequenceId placed_id : refusal.sequences) ids.insert(RequestOf(placed_id).id);
  for (const SequenceId id : ids) Fail(requests_.at(id), refusal.why);
}

void Dispatcher::OnEnding(Group& group, const absl::Status& fault) {
  if (IsIsolating(group)) isolation_.reset();
  if (group.epoch() == nullptr) return;
  for (const std::set<SequenceId>* ids : {&unplaced_, &suspects_}) {
    for (const SequenceId id : *ids) {
      Request& request = requests_.at(id);
      if (request.awaited && request.awaited->group == &group) request.awaited.reset();
    }
  }
  std::set<Request*> in_flight;
  for (const SequenceId id : group.scheduler().SequencesInFlight()) {
    in_flight.insert(&RequestOf(id));
  }
  for (auto& requests = loads_[group.index()].requests; !requests.empty();) {
    Request& request = *requests.begin()->second;
    if (!fault.ok() && in_flight.contains(&request)) {
      ++request.strikes;
      request.good_steps = 0;
    }
    if (request.strikes == kFatalStrikes) {
      Fail(request, absl::InternalError(absl::StrCat(
                        "the ranks failed ", request.strikes,
                        " times running while computing this request, the last two with no other: ",
                        fault.message())));
    } else {
      Interrupt(request);
    }
  }
}

// Takes a request's sequences out of its group's scheduler. The caller must assign or queue it.
void Dispatcher::Withdraw(Request& request) {
  if (request.hand_off) {
    WithdrawStandIn(request);
  } else {
    for (const SequenceId id : request.open) {
      SequenceSpec& spec = request.specs.emplace_back(
          request.group->scheduler().Withdraw(PlacedId(id, request.placement)));
      spec.id = id;
      if (spec.fork_of) spec.fork_of = OriginalId(*spec.fork_of);
    }
  }
  request.pool_tokens = 0;
  for (const SequenceSpec& spec : request.specs) {
    request.pool_tokens = std::max(request.pool_tokens, PoolTokensFor(spec));
  }
  loads_[request.group->index()].changed = true;
  Detach(request);
  if (request.phase != Phase::kRecovery && request.phase != Phase::kHandOff) {
    Enter(request, Phase::kQueued);
  }
}

// Withdraws a request, and has it wait for a group: in isolation, if it is a suspect.
void Dispatcher::Requeue(Request& request) {
  Withdraw(request);
  request.unplaced_at = clock_.now;
  std::set<SequenceId>& queue = request.strikes >= kSuspectStrikes ? suspects_ : unplaced_;
  queue.insert(request.id);
}

// Requeues a request whose group is going, and with it perhaps the request's KV.
void Dispatcher::Interrupt(Request& request) {
  Enter(request, Phase::kRecovery);
  request.prefilled = false;
  ForgetPrefiller(request);
  Requeue(request);
}

// Enters a request that has no group in the load of one that is ready. The caller must give that
// group's scheduler its sequences, or its stand-in.
void Dispatcher::Attach(Request& request, Group& group, Prefix& prefix) {
  Detach(request);
  const SequenceSpec& first = request.specs[0];
  request.group = &group;
  request.backlog = first.length() - PooledTokens(request, group, prefix);
  if (first.handed_off) {
    request.backlog = std::min(request.backlog, first.length() - first.handed_off->tokens + 1);
  }
  ++request.placement;
  GroupLoad& load = loads_[group.index()];
  load.requests[request.id] = &request;
  load.backlog += request.backlog;
  load.last_assignment = ++assignments_;
  load.changed = true;
}

// Gives a request that has no group to one that is ready, and that it fits.
void Dispatcher::Assign(Request& request, Group& group, Prefix prefix) {
  Attach(request, group, prefix);
  if (request.has_output && request.numerics_id != group.numerics_id()) {
    request.inexact_tokens = request.specs[0].prompt_length();
  }
  request.numerics_id = group.numerics_id();
  request.device = group.device();
  for (SequenceSpec& spec : std::exchange(request.specs, {})) {
    spec.id = PlacedId(spec.id, request.placement);
    if (spec.fork_of) spec.fork_of = PlacedId(*spec.fork_of, request.placement);
    spec.priority = request.priority;
    CHECK_OK(group.scheduler().Add(std::move(spec)));
  }
}

int64_t Dispatcher::LongestRequest() const {
  int longest = 0;
  for (const auto& [id, request] : requests_) {
    if (request.group == nullptr && request.last_group == nullptr) continue;
    longest = std::max(longest, request.pool_tokens);
  }
  return longest;
}

// Gives an unplaced request to a group, or fails it, or leaves it to wait.
void Dispatcher::Place(Request& request) {
  if (AwaitsExport(request)) return;
  const absl::StatusOr<std::vector<Group*>> groups = GroupsFor(request);
  if (!groups.ok()) return Fail(request, groups.status());
  if (groups->empty()) return;
  Prefix prefix = PrefixOf(request);
  Group& group = ChooseCheapest(*groups, request, prefix);
  if (!TryHandOff(request, group, prefix)) Assign(request, group, std::move(prefix));
}

void Dispatcher::PlaceRequests() {
  AdvanceIsolation();
  const auto is_available = [this](const Group& group) { return IsAvailable(group); };
  if (!unplaced_.empty() && std::ranges::any_of(groups_, is_available)) {
    for (const SequenceId id : std::vector(unplaced_.begin(), unplaced_.end())) {
      Place(requests_.at(id));
    }
  }
  for (const Group& group : groups_) {
    GroupLoad& load = loads_[group.index()];
    if (!load.changed) continue;
    load.changed = false;
    if (group.epoch() != nullptr) group.epoch()->SendWork();
  }
}

void Dispatcher::EndIsolationOf(const Request& request) {
  if (isolation_ && isolation_->suspect == &request) isolation_.reset();
}

// If no suspect is isolated, picks the earliest and clears a group for it. The suspect starts once
// that group is idle.
void Dispatcher::AdvanceIsolation() {
  if (!isolation_ && !suspects_.empty()) {
    Request& suspect = requests_.at(*suspects_.begin());
    if (AwaitsExport(suspect)) return;
    const absl::StatusOr<std::vector<Group*>> groups = GroupsFor(suspect);
    if (!groups.ok()) return Fail(suspect, groups.status());
    if (groups->empty()) return;
    Prefix prefix = PrefixOf(suspect);
    Group& group = ChooseCheapest(*groups, suspect, prefix);
    isolation_ = {&suspect, &group};
    for (auto& others = loads_[group.index()].requests; !others.empty();) {
      Requeue(*others.begin()->second);
    }
  }
  if (isolation_ && isolation_->suspect->group == nullptr &&
      isolation_->group->scheduler().idle()) {
    Assign(*isolation_->suspect, *isolation_->group);
  }
}

void Dispatcher::ReviewQueues() {
  for (Group& group : groups_) {
    if (group.epoch() == nullptr || IsIsolating(group)) continue;
    Rebalance(group);
    PromoteStarved(group);
  }
  ReleaseHeld();
}

// Moves the requests at the back of a blocked queue to groups of the same device that have no queue
// and fewer sequences. A route is chosen on arrival, and another group may have emptied since.
void Dispatcher::Rebalance(Group& full) {
  for (Group& other : groups_) {
    if (!IsAvailable(other) || other.prefills()) continue;
    const Scheduler& other_scheduler = other.scheduler();
    if (other_scheduler.num_waiting() > 0 || other.device() != full.device()) continue;
    while (const std::optional<SequenceId> last = full.scheduler().LastBlockedWaiter()) {
      Request& request = RequestOf(*last);
      if (request.hand_off) break;
      if (request.has_output && other.numerics_id() != request.numerics_id) break;
      const int after = other.open_sequences() + static_cast<int>(request.open.size());
      if (after >= full.open_sequences() || after > other_scheduler.options().max_sequences) break;
      Withdraw(request);
      const bool fits = CheckFits(request, other).ok();
      Assign(request, fits ? other : full);
      if (!fits) break;
    }
  }
}

// Gives the group's earliest starved request the best priority that any there has. Its age then
// puts it first among those, with which it shares the group like any other. A group has at most one
// such request at a time, so that priorities still decide the rest of the batch.
void Dispatcher::PromoteStarved(Group& group) {
  GroupLoad& load = loads_[group.index()];
  if (clock_.now < load.next_starvation_check) return;
  load.next_starvation_check = clock_.now + kStarvationCheckPeriod;
  int best_priority = std::numeric_limits<int>::max();
  for (const auto& [id, request] : load.requests) {
    best_priority = std::min(best_priority, request->priority);
  }
  for (const auto& [id, request] : load.requests) {
    if (request->promoted && request->priority == best_priority) return;
  }
  for (const auto& [id, request] : load.requests) {
    if (request->priority == best_priority || clock_.now - request->last_token < kStarvedAfter) {
      continue;
    }
    Request& starved = *request;
    starved.promoted = true;
    starved.priority = best_priority;
    if (starved.hand_off) return Requeue(starved);
    Withdraw(starved);
    return Assign(starved, group);
  }
}

}  // namespace shardwell
