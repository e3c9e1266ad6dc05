#include "coordinator/cluster/dispatcher.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/log/check.h"
#include "base/status.h"
#include "coordinator/cluster/routing.h"

namespace shardwell {
namespace {

// A request with this many strikes is isolated, and with this many it fails.
constexpr int kSuspectStrikes = 2;
constexpr int kFatalStrikes = 4;
// This many steps that give a request tokens clear its strikes. One would not do: resuming is a
// prefill, which does not show that decoding the request is harmless.
constexpr int kClearingSteps = 3;
// A suspect waits this long for a supervisor to restart the lost rank of its group.
constexpr absl::Duration kWaitForRestart = absl::Seconds(10);
// A request is starved if it has had no token for this long, behind requests of a better priority.
constexpr absl::Duration kStarvedAfter = absl::Seconds(30);
constexpr absl::Duration kStarvationCheckPeriod = absl::Seconds(1);

// A scheduler may still have steps and restores that name a withdrawn sequence. So each time that a
// request is placed, its sequences get new ids, which keep their order: the original id, followed
// by this many bits that count the placements.
constexpr int kPlacementBits = 16;
SequenceId PlacedId(SequenceId id, uint16_t placement) {
  return SequenceId{static_cast<uint64_t>(id) << kPlacementBits | placement};
}
SequenceId OriginalId(SequenceId id) {
  return SequenceId{static_cast<uint64_t>(id) >> kPlacementBits};
}

Scheduler& SchedulerOf(const Group& group) { return group.epoch()->scheduler(); }
int OpenSequencesOf(const Group& group) {
  return SchedulerOf(group).num_running() + SchedulerOf(group).num_waiting();
}
const std::string& DeviceOf(const Group& group) { return group.AnyHolder()->prepared->device(); }
const std::string& NumericsIdOf(const Group& group) {
  return group.AnyHolder()->loaded->numerics_id();
}

// Returns the tokens that a pool must hold to take the sequence. Its last token needs no page.
int PoolTokensFor(const SequenceSpec& spec) {
  return spec.max_length.value_or(spec.length() + 1) - 1;
}

}  // namespace

Dispatcher::Dispatcher(Groups& groups, const Timeouts& timeouts, const Clock& clock)
    : groups_(groups), timeouts_(timeouts), clock_(clock), loads_(groups.size()) {}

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
    spec.on_phase = std::bind_front(&Dispatcher::OnSchedulerPhase, std::ref(request), spec.id);
    request.open.insert(spec.id);
    by_sequence_[spec.id] = &request;
    request.pool_tokens = std::max(request.pool_tokens, PoolTokensFor(spec));
    request.has_limit = spec.max_length.has_value();
  }
  request.specs = std::move(sequences);
  unplaced_.insert(id);
  Enter(request, Phase::kQueued);
}

void Dispatcher::Enter(Request& request, Phase phase) {
  if (request.phase == phase) return;
  request.phase = phase;
  if (!request.phases) return;
  const Group* group = request.group;
  request.phases(phase, group != nullptr ? std::optional(group->index()) : std::nullopt);
}

// A recovery and a hand-off each span the waits and restores that they consist of.
void Dispatcher::OnSchedulerPhase(Request& request, SequenceId id, Phase phase) {
  if (id != *request.open.begin() || request.phase == Phase::kRecovery) return;
  if (request.phase != Phase::kHandOff || phase == Phase::kPrefill) Enter(request, phase);
}

void Dispatcher::Cancel(SequenceId id) {
  const auto it = by_sequence_.find(id);
  if (it == by_sequence_.end()) return;
  Request& request = *it->second;
  if (request.group != nullptr) {
    SchedulerOf(*request.group).Cancel(PlacedId(id, request.placement));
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
  Detach(request);
  const SequenceId request_id = request.id;
  requests_.erase(request_id);
}

// Removes a request from whichever of the three places it is in. It leaves the scheduler alone.
void Dispatcher::Detach(Request& request) {
  unplaced_.erase(request.id);
  suspects_.erase(request.id);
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
    const SequenceId id = OriginalId(output.id);
    output.id = id;
    const bool ends = output.finish != Finish::kNone;
    Request& request = *by_sequence_.at(id);
    request.has_output = true;
    request.last_token = clock_.now;
    loads_[request.group->index()].backlog -= std::exchange(request.backlog, 0);
    // Only the first open sequence counts, so that a step counts once for all of a request's
    // choices.
    const bool counts = id == *request.open.begin();
    if (counts) Enter(request, Phase::kDecode);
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

void Dispatcher::OnEnding(Group& group, const absl::Status& fault) {
  if (IsIsolating(group)) isolation_.reset();
  if (group.epoch() == nullptr) return;
  std::set<Request*> in_flight;
  for (const SequenceId id : SchedulerOf(group).SequencesInFlight()) {
    in_flight.insert(by_sequence_.at(OriginalId(id)));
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
      Enter(request, Phase::kRecovery);
      Requeue(request);
    }
  }
}

// Takes a request's sequences out of its group's scheduler. The caller must assign or queue it.
void Dispatcher::Withdraw(Request& request) {
  request.pool_tokens = 0;
  for (const SequenceId id : request.open) {
    SequenceSpec& spec = request.specs.emplace_back(
        SchedulerOf(*request.group).Withdraw(PlacedId(id, request.placement)));
    spec.id = id;
    if (spec.fork_of) spec.fork_of = OriginalId(*spec.fork_of);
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

// Gives a request that has no group to one that is ready, and that it fits.
void Dispatcher::Assign(Request& request, Group& group) {
  Detach(request);
  Scheduler& scheduler = SchedulerOf(group);
  const SequenceSpec& first = request.specs[0];
  const std::string& numerics_id = NumericsIdOf(group);
  if (request.has_output && request.numerics_id != numerics_id) {
    request.inexact_tokens = first.prompt_length();
  }
  request.numerics_id = numerics_id;
  request.device = DeviceOf(group);
  request.group = &group;
  request.backlog = first.length() - scheduler.cache().CachedTokens(first);
  ++request.placement;
  for (SequenceSpec& spec : std::exchange(request.specs, {})) {
    spec.id = PlacedId(spec.id, request.placement);
    if (spec.fork_of) spec.fork_of = PlacedId(*spec.fork_of, request.placement);
    spec.priority = request.priority;
    CHECK_OK(scheduler.Add(std::move(spec)));
  }
  GroupLoad& load = loads_[group.index()];
  load.requests[request.id] = &request;
  load.backlog += request.backlog;
  load.last_assignment = ++assignments_;
  load.changed = true;
}

// Returns an error if one of the request's sequences could never fit the group's pools.
absl::Status Dispatcher::CheckFits(const Request& request, const Group& group) {
  for (const SequenceSpec& spec : request.specs) {
    RETURN_IF_ERROR(SchedulerOf(group).MaxLength(spec).status());
  }
  return absl::OkStatus();
}

int64_t Dispatcher::LongestRequest() const {
  int longest = 0;
  for (const auto& [id, request] : requests_) {
    if (request.group == nullptr && request.last_group == nullptr) continue;
    longest = std::max(longest, request.pool_tokens);
  }
  return longest;
}

// Returns the error for a request that fits no group, and may wait no longer. If it has run, and a
// group has shrunk, the fault is not the client's.
absl::Status Dispatcher::ExplainMisfit(const Request& request, const absl::Status& misfit) const {
  const auto has_shrunk = [](const Group& group) { return group.size() < group.full_size(); };
  if (request.last_group == nullptr || std::ranges::none_of(groups_, has_shrunk)) return misfit;
  return absl::UnavailableError(absl::StrCat("the request may take ", request.pool_tokens,
                                             " tokens, which do not fit the KV pool of a group "
                                             "that has shrunk, and none has grown back in ",
                                             absl::FormatDuration(timeouts_.recovery),
                                             " (--recovery-timeout)"));
}

// Returns the group for an unplaced request, or null if it must wait, or an error if it fits none.
// A request with output waits a while for the kind of device that it began on, since another would
// give other tokens, and takes a group with its numerics id if one is ready. A suspect waits a
// while for its own group, so as not to bring down one more.
absl::StatusOr<Group*> Dispatcher::Route(const Request& request) const {
  if (request.last_group == nullptr && hold_beyond_ && request.pool_tokens > *hold_beyond_) {
    return nullptr;
  }
  const bool may_wait =
      clock_.now == patience_renewed_at_ ||
      clock_.now - std::max(request.unplaced_at, patience_renewed_at_) < timeouts_.recovery;
  const auto is_expected = [&](const Group& g) {
    return g.accepts_requests() || (may_wait && g.starting());
  };
  const bool keeps_group =
      request.strikes >= kSuspectStrikes &&
      (is_expected(*request.last_group) || clock_.now - request.unplaced_at < kWaitForRestart);
  const bool keeps_device =
      request.has_output && std::ranges::any_of(groups_, [&](const Group& group) {
        return is_expected(group) && DeviceOf(group) == request.device;
      });
  const bool keeps_bits =
      request.has_output && std::ranges::any_of(groups_, [&](const Group& group) {
        return IsAvailable(group) && NumericsIdOf(group) == request.numerics_id &&
               DeviceOf(group) == request.device && CheckFits(request, group).ok();
      });
  std::vector<Group*> candidates;
  std::vector<RouteOption> options;
  absl::Status misfit;
  for (Group& group : groups_) {
    if (!IsAvailable(group)) continue;
    if (keeps_group && &group != request.last_group) continue;
    if (!keeps_group && keeps_device && DeviceOf(group) != request.device) continue;
    if (!keeps_group && keeps_bits && NumericsIdOf(group) != request.numerics_id) continue;
    if (const absl::Status fits = CheckFits(request, group); !fits.ok()) {
      misfit = fits;
      continue;
    }
    candidates.push_back(&group);
    options.push_back({.cached_tokens = SchedulerOf(group).cache().CachedTokens(request.specs[0]),
                       .sequences = OpenSequencesOf(group),
                       .capacity = SchedulerOf(group).options().max_sequences,
                       .backlog = loads_[group.index()].backlog,
                       .last_assignment = loads_[group.index()].last_assignment});
  }
  if (!candidates.empty()) return candidates[ChooseRoute(options)];
  // A request that has fitted a group before waits for a while, since that group may come back.
  if (misfit.ok() || (request.last_group != nullptr && may_wait)) return nullptr;
  return ExplainMisfit(request, misfit);
}

void Dispatcher::PlaceRequests() {
  AdvanceIsolation();
  const auto is_available = [this](const Group& group) { return IsAvailable(group); };
  if (!unplaced_.empty() && std::ranges::any_of(groups_, is_available)) {
    for (const SequenceId id : std::vector(unplaced_.begin(), unplaced_.end())) {
      Request& request = requests_.at(id);
      if (const absl::StatusOr<Group*> group = Route(request); !group.ok()) {
        Fail(request, group.status());
      } else if (*group != nullptr) {
        Assign(request, **group);
      }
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
    const absl::StatusOr<Group*> group = Route(suspect);
    if (!group.ok()) return Fail(suspect, group.status());
    if (*group == nullptr) return;
    isolation_ = {&suspect, *group};
    for (auto& others = loads_[(*group)->index()].requests; !others.empty();) {
      Requeue(*others.begin()->second);
    }
  }
  if (isolation_ && isolation_->suspect->group == nullptr &&
      SchedulerOf(*isolation_->group).idle()) {
    Assign(*isolation_->suspect, *isolation_->group);
  }
}

void Dispatcher::ReviewQueues() {
  for (Group& group : groups_) {
    if (group.epoch() == nullptr || IsIsolating(group)) continue;
    Rebalance(group);
    PromoteStarved(group);
  }
}

// Moves the requests at the back of a blocked queue to groups of the same device that have no queue
// and fewer sequences. A route is chosen on arrival, and another group may have emptied since.
void Dispatcher::Rebalance(Group& full) {
  for (Group& other : groups_) {
    if (!IsAvailable(other)) continue;
    const Scheduler& other_scheduler = SchedulerOf(other);
    if (other_scheduler.num_waiting() > 0 || DeviceOf(other) != DeviceOf(full)) continue;
    while (const std::optional<SequenceId> last = SchedulerOf(full).LastBlockedWaiter()) {
      Request& request = *by_sequence_.at(OriginalId(*last));
      if (request.has_output && NumericsIdOf(other) != request.numerics_id) break;
      const int after = OpenSequencesOf(other) + static_cast<int>(request.open.size());
      if (after >= OpenSequencesOf(full) || after > other_scheduler.options().max_sequences) break;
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
    Withdraw(starved);
    return Assign(starved, group);
  }
}

}  // namespace shardwell
