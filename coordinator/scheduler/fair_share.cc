#include "coordinator/scheduler/fair_share.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace shardwell {
namespace {

// A request goes to the back of the line after this many of its sequences have started. So one with
// a few choices queues only once, and one with a thousand prompts takes turns with the others.
constexpr int kMaxStartsPerTurn = 8;

}  // namespace

int FairShare::PrefillBudget(int budget, int wanted_drafts) {
  return budget - std::min(wanted_drafts, budget / 2);
}

FairShare::FairShare(int slots) : starts_per_turn_(std::min(slots, kMaxStartsPerTurn)) {}

void FairShare::Open(const SequenceSpec& spec) {
  const Turn arrival{spec.request_id(), 0};
  last_turn_ = std::max(last_turn_, arrival);
  ++requests_.try_emplace(KeyOf(spec), Request{spec.priority, arrival}).first->second.open;
}

void FairShare::Close(const SequenceSpec& spec) {
  if (--RequestOf(spec).open == 0) requests_.erase(KeyOf(spec));
}

void FairShare::Enqueue(const SequenceSpec& spec, int tokens) {
  Request& request = RequestOf(spec);
  if (!request.waiting.emplace(spec.id, tokens).second) return;
  request.waiting_tokens += tokens;
  ++waiting_;
}

void FairShare::Dequeue(const SequenceSpec& spec) {
  Request& request = RequestOf(spec);
  const auto entry = request.waiting.extract(spec.id);
  if (entry.empty()) return;
  request.waiting_tokens -= entry.mapped();
  request.has_promise = false;
  --waiting_;
}

void FairShare::Start(const SequenceSpec& spec) {
  Request& request = RequestOf(spec);
  request.running.insert(spec.id);
  ++request.starts;
  if (request.starts % starts_per_turn_ != 0 || request.open == std::ssize(request.running)) return;
  ++last_turn_.second;
  request.turn = last_turn_;
}

void FairShare::Stop(const SequenceSpec& spec) { RequestOf(spec).running.erase(spec.id); }

// A list of many short prompts counts as long, since it is all of them that others would wait for.
FairShare::Contender FairShare::FirstWaitingOf(const Request& request, Lane lane) {
  return {.priority = request.priority,
          .lacks_promise = !request.has_promise,
          .weight = lane == Lane::kInTurn ? std::ssize(request.running) : request.waiting_tokens,
          .turn = request.turn,
          .id = request.waiting.begin()->first,
          .waiting = true};
}

FairShare::Line FairShare::LineUpWaiting(Lane lane, bool has_free_slot) const {
  std::vector<Contender> contenders;
  if (waiting_ > 0) {
    const Hold worst = has_free_slot ? Hold() : WorstHold();
    for (const auto& [key, request] : requests_) {
      if (!request.waiting.empty() && (has_free_slot || MayDisplace(request, worst))) {
        contenders.push_back(FirstWaitingOf(request, lane));
      }
    }
  }
  return Line(std::greater<>(), std::move(contenders));
}

void FairShare::LineUpPrefills(Lane lane, std::span<const Prefill> prefills, Line& line) const {
  for (const auto& [spec, tokens] : prefills) {
    line.push({.priority = spec->priority,
               .weight = lane == Lane::kInTurn ? 0 : tokens,
               .turn = RequestOf(*spec).turn,
               .id = spec->id});
  }
}

void FairShare::LineUpNext(Lane lane, const SequenceSpec& spec, Line& line) const {
  const Request& request = RequestOf(spec);
  if (!request.waiting.empty()) line.push(FirstWaitingOf(request, lane));
}

bool FairShare::MayDisplace(const Request& request, const Hold& hold) {
  return std::pair(hold.priority, hold.siblings_before) >
         std::pair(request.priority, static_cast<int>(request.running.size()));
}

// If nothing runs, this returns a hold that nobody may displace.
FairShare::Hold FairShare::WorstHold() const {
  Hold worst{.priority = std::numeric_limits<int>::min(), .siblings_before = -1};
  for (const auto& [key, request] : requests_) {
    if (request.running.empty()) continue;
    worst = std::max(worst, {request.priority, static_cast<int>(request.running.size()) - 1,
                             *request.running.rbegin()});
  }
  return worst;
}

std::vector<SequenceId> FairShare::Displaceable(const SequenceSpec& spec) const {
  const Request& own = RequestOf(spec);
  std::vector<Hold> holds;
  for (const auto& [key, request] : requests_) {
    int siblings_before = 0;
    for (const SequenceId id : request.running) {
      const Hold hold{request.priority, siblings_before++, id};
      if (MayDisplace(own, hold)) holds.push_back(hold);
    }
  }
  std::ranges::sort(holds, std::greater<>());
  std::vector<SequenceId> ids(holds.size());
  std::ranges::transform(holds, ids.begin(), &Hold::id);
  return ids;
}

std::vector<SequenceId> FairShare::Overtakers(const SequenceSpec& spec) const {
  const Request& own = RequestOf(spec);
  std::vector<SequenceId> ids;
  for (const auto& [key, request] : requests_) {
    if (request.priority != own.priority || request.turn <= own.turn) continue;
    int siblings_before = 0;
    for (const SequenceId id : request.running) {
      if (!MayDisplace(own, {request.priority, siblings_before++, id})) ids.push_back(id);
    }
  }
  return ids;
}

std::vector<SequenceId> FairShare::FirstWaiting(size_t count) const {
  count = std::min<size_t>(count, waiting_);
  std::vector<SequenceId> ids;
  for (auto it = requests_.begin(); ids.size() < count; ++it) {
    for (const auto& [id, tokens] : it->second.waiting) {
      if (ids.size() == count) break;
      ids.push_back(id);
    }
  }
  return ids;
}

std::optional<SequenceId> FairShare::LastWaiting() const {
  for (const auto& [key, request] : std::views::reverse(requests_)) {
    if (!request.waiting.empty()) return request.waiting.rbegin()->first;
  }
  return std::nullopt;
}

}  // namespace shardwell
