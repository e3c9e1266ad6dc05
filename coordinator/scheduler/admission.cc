// How the Scheduler gives a waiting sequence a slot and pages, and takes them from others for it.
#include <algorithm>
#include <iterator>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "coordinator/scheduler/scheduler.h"

namespace shardwell {

// A restore takes up a slot's worth of room, since its sequence will need one.
bool Scheduler::HasFreeSlot() const { return running_.size() + cache_.num_restores() < num_slots_; }

// A newcomer leaves a page for each running sequence, or it would be preempted at once. One that
// has displaced others does not, or the growth of the rest would have it displace more and more.
size_t Scheduler::SparePagesFor(const Sequence& sequence) const {
  return share_.HasPromise(sequence.spec) ? 0 : running_.size();
}

// Starts a waiting sequence, or has it leave the queue to wait for more of its prefix. If it needs
// to and may, it first displaces running sequences. `in_turn` says that it is next in that lane.
Scheduler::Admission Scheduler::Admit(Sequence& sequence, bool in_turn, Work& work) {
  if (HasFreeSlot()) {
    if (TryLeaveQueue(sequence, work)) return Admission::kLeftQueue;
  } else if (cache_.WaitForIncomingBlocks(sequence.cache, cache_.Match(sequence.cache))) {
    share_.Dequeue(sequence.spec);
    return Admission::kLeftQueue;
  }
  const bool has_promise = share_.HasPromise(sequence.spec);
  std::vector<SequenceId> others = share_.Displaceable(sequence.spec);
  const size_t displaceable = others.size();
  if (displaceable == 0 && !HasFreeSlot()) return Admission::kDoesNotFit;
  if (displaceable == 0 && !in_turn && !has_promise) return Admission::kDoesNotFit;

  // A sequence may be overtaken only while it would not fit even without its overtakers, so they
  // cannot keep it out. One that was preempted is never overtaken, since pages are running out.
  if (in_turn) std::ranges::copy(share_.Overtakers(sequence.spec), std::back_inserter(others));
  const std::optional<size_t> needed = FewestToStop(sequence, others);
  if (!needed || *needed > displaceable) {
    const bool has_run = sequence.cached_tokens.has_value();
    const bool keeps_others_out = has_promise || (in_turn && (needed || has_run));
    return keeps_others_out ? Admission::kAwaitsPages : Admission::kDoesNotFit;
  }
  // With nothing under way that would free pages, at least one sequence must make room.
  const bool needs_any = !HasFreeSlot() || (in_flight_.empty() && !cache_.saves_pin_pages());
  others.resize(std::min(displaceable, std::max<size_t>(*needed, needs_any ? 1 : 0)));
  return Displace(others, sequence) && TryLeaveQueue(sequence, work) ? Admission::kLeftQueue
                                                                     : Admission::kAwaitsPages;
}

// Returns how many of the running sequences `others`, from the first on, would have to stop for a
// waiting one to fit the pools, or nothing if all of them are not enough.
std::optional<size_t> Scheduler::FewestToStop(const Sequence& sequence,
                                              std::span<const SequenceId> others) {
  std::vector<const SequenceCache*> caches;
  caches.reserve(others.size());
  for (const SequenceId id : others) caches.push_back(&sequences_.at(id).cache);
  return cache_.FewestToRelease(sequence.cache, caches, SparePagesFor(sequence));
}

// Preempts `victims` for the sake of `sequence`. Returns false, and preempts none, if there are
// none or one has only just started: the step that is being planned may have to copy a page for it.
bool Scheduler::Displace(std::span<const SequenceId> victims, const Sequence& sequence) {
  const auto is_starting = [this](SequenceId id) { return sequences_.at(id).running->starting; };
  if (victims.empty() || std::ranges::any_of(victims, is_starting)) return false;
  for (const SequenceId id : victims) Preempt(sequences_.at(id));
  share_.Promise(sequence.spec);
  return true;
}

// Sends a running sequence back to the queue. The results of its rows in flight are dropped, and
// what the cache loses meanwhile is computed again.
void Scheduler::Preempt(Sequence& sequence) {
  StopRunning(sequence);
  sequence.prompt_logprobs = {};
  Enqueue({sequence.spec.id});
  ++counters_.preemptions;
}

// Starts a sequence for which there is a free slot, or has it wait for more of its prefix. Returns
// false if pages are too few for either.
bool Scheduler::TryLeaveQueue(Sequence& sequence, Work& work) {
  using Action = CacheManager::RestoreDecision::Action;
  PageTable hit = cache_.Match(sequence.cache);
  auto [action, restore] = cache_.NextRestore(sequence.cache, hit, SparePagesFor(sequence));
  if (action == Action::kOutOfPages) return false;
  if (action == Action::kStart && !TryStart(sequence, std::move(hit))) return false;
  if (restore) {
    work.restores.push_back(*std::move(restore));
    sequence.spec.on_phase(Phase::kRestore);
  }
  share_.Dequeue(sequence.spec);
  return true;
}

// Gives a waiting sequence its pages and a slot. Returns false if pages are too few.
bool Scheduler::TryStart(Sequence& sequence, PageTable hit) {
  const std::optional<int> computed = cache_.Start(
      sequence.cache, std::move(hit), LeaderWithComputedPrompt(sequence), SparePagesFor(sequence));
  if (!computed) return false;
  sequence.running = RunningState{.slot = free_slots_.back(),
                                  .first_step = last_step_number_ + 1,
                                  .starting = true,
                                  .computed = *computed};
  sequence.running->ready_tokens = ReadyTokens(sequence);
  free_slots_.pop_back();
  running_.emplace(sequence.order(), &sequence);
  share_.Start(sequence.spec);
  sequence.spec.on_phase(Phase::kPrefill);
  if (!sequence.cached_tokens) CountFirstHit(sequence, *computed);
  return true;
}

// Returns the cache state of the sequence's leader, if the sequence is a fork and its leader is
// running and has computed the prompt. Otherwise it returns null.
const SequenceCache* Scheduler::LeaderWithComputedPrompt(const Sequence& sequence) const {
  if (!sequence.spec.fork_of) return nullptr;
  const auto it = sequences_.find(*sequence.spec.fork_of);
  if (it == sequences_.end()) return nullptr;
  const Sequence& leader = it->second;
  if (!leader.running || leader.running->computed < sequence.spec.prompt_length()) return nullptr;
  return &leader.cache;
}

// Updates the counters for a sequence that starts here for the first time, with `computed` tokens.
void Scheduler::CountFirstHit(Sequence& sequence, int computed) {
  SequenceSpec& spec = sequence.spec;
  const RestoredTokens& restored = sequence.cache.restored_tokens();
  const int cached = std::min(computed, spec.prompt_length());
  const std::optional<HandedOff> handed_off = std::exchange(spec.handed_off, std::nullopt);
  const int counted = handed_off.value_or(HandedOff{}).tokens;
  sequence.cached_tokens = handed_off ? std::min(cached, handed_off->cached_tokens) : cached;
  if (handed_off) counters_.handed_off_tokens += std::min(restored.all, computed);
  if (spec.resumed) {
    counters_.resumed_tokens += sequence.length() - counted;
    counters_.recomputed_tokens += sequence.length() - computed;
  }
  if (spec.resumed || spec.fork_of) return;
  counters_.prompt_tokens += std::max(spec.prompt_length() - counted, 0);
  if (handed_off) return;
  const int from_below = std::min(restored.all, cached);
  const int from_host = std::min(restored.host, from_below);
  const int from_host_or_peer = std::clamp(restored.host_or_peer, from_host, from_below);
  counters_.radix_hit_tokens += cached - from_below;
  counters_.host_hit_tokens += from_host;
  counters_.peer_hit_tokens += from_host_or_peer - from_host;
  counters_.store_hit_tokens += from_below - from_host_or_peer;
  counters_.tokens_cut_short += sequence.cache.tokens_cut_short();
  if (sequence.cache.tokens_cut_short() > 0) ++counters_.hits_cut_short;
}

}  // namespace shardwell
