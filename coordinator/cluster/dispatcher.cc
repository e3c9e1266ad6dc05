#include "coordinator/cluster/dispatcher.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/log/check.h"
#include "base/status.h"
#include "coordinator/cluster/routing.h"

namespace shardwell {
namespace {

constexpr int kSuspectStrikes = 2;
constexpr int kFatalStrikes = 4;
// Resuming is a prefill, which alone would not show that decoding the request is harmless.
constexpr int kClearingSteps = 3;
// For a supervisor to start the rank of a suspect's group again.
constexpr absl::Duration kWaitForRestart = absl::Seconds(10);
constexpr absl::Duration kStarvedAfter = absl::Seconds(30);
constexpr absl::Duration kRaisePeriod = absl::Seconds(1);

// A scheduler may still have steps and restores that name a withdrawn sequence, so each placement
// has ids of its own, in the same order.
constexpr int kPlacementBits = 16;
SequenceId Inner(SequenceId id, uint16_t placement) {
  return SequenceId{static_cast<uint64_t>(id) << kPlacementBits | placement};
}
SequenceId Outer(SequenceId id) { return SequenceId{static_cast<uint64_t>(id) >> kPlacementBits}; }

Scheduler& SchedulerOf(const Group& group) { return group.epoch()->scheduler(); }
int SequencesOf(const Group& group) {
  return SchedulerOf(group).running() + SchedulerOf(group).waiting();
}
const std::string& DeviceOf(const Group& group) { return group.AnyHolder()->prepared->device(); }

}  // namespace

Dispatcher::Dispatcher(std::span<Group> groups, const Timeouts& timeouts, const Clock& clock)
    : groups_(groups), timeouts_(timeouts), clock_(clock), loads_(groups.size()) {}

void Dispatcher::Submit(std::vector<SequenceSpec> sequences, Listener listener) {
  const SequenceId id = sequences[0].id;
  Request& request = requests_[id] = {.id = id,
                                      .listener = std::move(listener),
                                      .priority = sequences[0].priority,
                                      .last_token = clock_.now,
                                      .unplaced_at = clock_.now};
  for (const SequenceSpec& spec : sequences) {
    request.open.insert(spec.id);
    by_sequence_[spec.id] = &request;
  }
  request.specs = std::move(sequences);
  unplaced_.insert(id);
}

void Dispatcher::Cancel(SequenceId id) {
  const auto it = by_sequence_.find(id);
  if (it == by_sequence_.end()) return;
  Request& request = *it->second;
  if (request.group != nullptr) {
    SchedulerOf(*request.group).Cancel(Inner(id, request.placement));
    loads_[request.group->index()].changed = true;
  }
  std::erase_if(request.specs, [id](const SequenceSpec& spec) { return spec.id == id; });
  Close(request, id);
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

// The request goes with its last sequence.
void Dispatcher::Close(Request& request, SequenceId id) {
  by_sequence_.erase(id);
  request.open.erase(id);
  if (!request.open.empty()) return;
  EndTrialOf(request);
  Detach(request);
  requests_.erase(SequenceId{request.id});
}

void Dispatcher::Detach(Request& request) {
  unplaced_.erase(request.id);
  suspects_.erase(request.id);
  if (request.group == nullptr) return;
  Load& load = loads_[request.group->index()];
  load.requests.erase(request.id);
  load.backlog -= std::exchange(request.backlog, 0);
  request.last_group = std::exchange(request.group, nullptr);
}

void Dispatcher::OnOutputs(std::vector<SequenceOutput> outputs) {
  for (SequenceOutput& output : outputs) {
    const SequenceId id = output.id = Outer(output.id);
    const bool ends = output.finish != Finish::kNone;
    Request& request = *by_sequence_.at(id);
    request.begun = true;
    request.last_token = clock_.now;
    loads_[request.group->index()].backlog -= std::exchange(request.backlog, 0);
    if (request.strikes > 0 && id == *request.open.begin() &&
        ++request.good_steps == kClearingSteps) {
      request.strikes = 0;
      EndTrialOf(request);
    }
    output.inexact_tokens = std::max(output.inexact_tokens, request.inexact_tokens);
    request.listener(std::move(output));
    if (ends) Close(request, id);
  }
}

void Dispatcher::OnEnding(Group& group, const absl::Status& fault) {
  if (HoldsTrial(group)) trial_.reset();
  if (group.epoch() == nullptr) return;
  std::set<Request*> struck;
  for (const SequenceId id : SchedulerOf(group).InFlight())
    struck.insert(by_sequence_.at(Outer(id)));
  for (auto& requests = loads_[group.index()].requests; !requests.empty();) {
    Request& request = *requests.begin()->second;
    if (!fault.ok() && struck.contains(&request)) {
      ++request.strikes;
      request.good_steps = 0;
    }
    if (request.strikes == kFatalStrikes) {
      Fail(request, absl::InternalError(absl::StrCat(
                        "the ranks failed ", request.strikes,
                        " times running while computing this request, the last two with no other: ",
                        fault.message())));
    } else {
      Requeue(request);
    }
  }
}

void Dispatcher::Withdraw(Request& request) {
  for (const SequenceId id : request.open) {
    SequenceSpec& spec = request.specs.emplace_back(
        SchedulerOf(*request.group).Withdraw(Inner(id, request.placement)));
    spec.id = id;
    if (spec.fork_of) spec.fork_of = Outer(*spec.fork_of);
  }
  loads_[request.group->index()].changed = true;
  Detach(request);
}

void Dispatcher::Requeue(Request& request) {
  Withdraw(request);
  request.unplaced_at = clock_.now;
  (request.strikes >= kSuspectStrikes ? suspects_ : unplaced_).insert(request.id);
}

void Dispatcher::Assign(Request& request, Group& group) {
  Detach(request);
  Scheduler& scheduler = SchedulerOf(group);
  const SequenceSpec& first = request.specs[0];
  const std::string& numerics_id = group.AnyHolder()->loaded->numerics_id();
  if (request.begun && request.numerics_id != numerics_id) {
    request.inexact_tokens = first.prompt_length;
  }
  request.numerics_id = numerics_id;
  request.device = DeviceOf(group);
  request.group = &group;
  request.backlog = static_cast<int>(first.tokens.size()) - scheduler.CachedTokens(first);
  ++request.placement;
  for (SequenceSpec& spec : std::exchange(request.specs, {})) {
    spec.id = Inner(spec.id, request.placement);
    if (spec.fork_of) spec.fork_of = Inner(*spec.fork_of, request.placement);
    if (request.raised) spec.priority = std::numeric_limits<int>::min();
    CHECK_OK(scheduler.Add(std::move(spec)));
  }
  Load& load = loads_[group.index()];
  load.requests[request.id] = &request;
  load.backlog += request.backlog;
  load.last_turn = ++turns_;
  load.changed = true;
}

absl::Status Dispatcher::Fits(const Request& request, const Group& group) {
  for (const SequenceSpec& spec : request.specs) {
    RETURN_IF_ERROR(SchedulerOf(group).MaxLength(spec).status());
  }
  return absl::OkStatus();
}

// Null if the request must wait. It waits a while for the device that it began on, since another
// would give other tokens; and a suspect for its own group, so that it does not bring down one
// more.
absl::StatusOr<Group*> Dispatcher::Route(const Request& request) const {
  const bool patient = clock_.now - request.unplaced_at < timeouts_.recovery;
  const auto is_expected = [&](const Group& g) { return g.accepts() || (patient && g.starting()); };
  const bool keeps_group =
      request.strikes >= kSuspectStrikes &&
      (is_expected(*request.last_group) || clock_.now - request.unplaced_at < kWaitForRestart);
  const bool keeps_device = request.begun && std::ranges::any_of(groups_, [&](const Group& group) {
                              return is_expected(group) && DeviceOf(group) == request.device;
                            });
  std::vector<Group*> candidates;
  std::vector<RouteOption> options;
  absl::Status misfit;
  for (Group& group : groups_) {
    if (!IsOpen(group)) continue;
    if (keeps_group ? &group != request.last_group
                    : keeps_device && DeviceOf(group) != request.device)
      continue;
    if (const absl::Status fits = Fits(request, group); !fits.ok()) {
      misfit = fits;
      continue;
    }
    candidates.push_back(&group);
    options.push_back({.cached_tokens = SchedulerOf(group).CachedTokens(request.specs[0]),
                       .sequences = SequencesOf(group),
                       .capacity = SchedulerOf(group).options().max_sequences,
                       .backlog = loads_[group.index()].backlog,
                       .last_turn = loads_[group.index()].last_turn});
  }
  if (!candidates.empty()) return candidates[ChooseRoute(options)];
  // The group that it did fit may be back.
  if (request.last_group == nullptr || !patient) RETURN_IF_ERROR(misfit);
  return nullptr;
}

void Dispatcher::Place() {
  AdvanceTrial();
  const auto is_open = [this](const Group& group) { return IsOpen(group); };
  if (!unplaced_.empty() && std::ranges::any_of(groups_, is_open)) {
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
    if (std::exchange(loads_[group.index()].changed, false) && group.epoch() != nullptr) {
      group.epoch()->Pump();
    }
  }
}

void Dispatcher::EndTrialOf(const Request& request) {
  if (trial_ && trial_->suspect == &request) trial_.reset();
}

void Dispatcher::AdvanceTrial() {
  if (!trial_ && !suspects_.empty()) {
    Request& suspect = requests_.at(*suspects_.begin());
    const absl::StatusOr<Group*> group = Route(suspect);
    if (!group.ok()) return Fail(suspect, group.status());
    if (*group == nullptr) return;
    trial_ = {&suspect, *group};
    for (auto& others = loads_[(*group)->index()].requests; !others.empty();) {
      Requeue(*others.begin()->second);
    }
  }
  if (trial_ && trial_->suspect->group == nullptr && SchedulerOf(*trial_->group).idle()) {
    Assign(*trial_->suspect, *trial_->group);
  }
}

void Dispatcher::Review() {
  for (Group& group : groups_) {
    if (group.epoch() == nullptr || HoldsTrial(group)) continue;
    Rebalance(group);
    RaiseStarved(group);
  }
}

// A route is chosen on arrival, and by now another group may have nothing to do.
void Dispatcher::Rebalance(Group& full) {
  for (Group& other : groups_) {
    if (!IsOpen(other)) continue;
    const Scheduler& there = SchedulerOf(other);
    if (there.waiting() > 0 || DeviceOf(other) != DeviceOf(full)) continue;
    while (const std::optional<SequenceId> last = SchedulerOf(full).LastKeptOut()) {
      Request& request = *by_sequence_.at(Outer(*last));
      const int after = SequencesOf(other) + static_cast<int>(request.open.size());
      if (after >= SequencesOf(full) || after > there.options().max_sequences) break;
      Withdraw(request);
      const bool fits = Fits(request, other).ok();
      Assign(request, fits ? other : full);
      if (!fits) break;
    }
  }
}

// One at a time, so that priorities still decide the rest of the batch.
void Dispatcher::RaiseStarved(Group& group) {
  Load& load = loads_[group.index()];
  if (clock_.now < load.next_raise) return;
  load.next_raise = clock_.now + kRaisePeriod;
  int foremost = std::numeric_limits<int>::max();
  for (const auto& [id, request] : load.requests) {
    if (request->raised) return;
    foremost = std::min(foremost, request->priority);
  }
  for (const auto& [id, request] : load.requests) {
    if (request->priority == foremost || clock_.now - request->last_token < kStarvedAfter) continue;
    Request& starved = *request;
    starved.raised = true;
    Withdraw(starved);
    return Assign(starved, group);
  }
}

}  // namespace shardwell
