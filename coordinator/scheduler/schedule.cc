// Scheduler::Schedule, which chooses the rows of the next step: first for the running sequences,
// and then for as many waiting ones as there is room for.
#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include "absl/log/check.h"
#include "coordinator/scheduler/scheduler.h"

namespace shardwell {
namespace {

// The number of sequences at the front of the queue whose blocks are prefetched to the host tier.
constexpr int kPrefetchDepth = 16;

rank::SlotInit MakeSlotInit(const SequenceSpec& spec, int computed, int max_length) {
  rank::SlotInit init;
  init.mutable_tokens()->Reserve(spec.length());
  for (const std::span<const TokenId> part : {spec.tokens.prompt(), spec.tokens.output()}) {
    init.mutable_tokens()->Add(part.begin(), part.end());
  }
  init.set_prompt_length(spec.prompt_length());
  init.set_computed(computed);
  init.set_max_length(max_length);
  *init.mutable_sampling() = spec.sampling;
  if (spec.sampling_lists != nullptr) init.mutable_sampling()->MergeFrom(*spec.sampling_lists);
  return init;
}

}  // namespace

Scheduler::Work Scheduler::Schedule() {
  Work work;
  if (in_flight_.size() == kMaxStepsInFlight) return work;
  Step step;
  int budget = options_.max_batched_tokens;
  if (PlanRunningSequences(step, budget)) AdmitWaitingSequences(step, budget, work);
  queue_is_blocked_ = budget > 0 && !waiting_.empty();
  PlanPrefetches(work);
  if (!step.rows.empty() || cache_.has_queued_saves()) work.step = Launch(std::move(step));
  return work;
}

// Gives each running sequence a row, in order, while the budget lasts. When pages run out, it
// preempts the last sequences. Returns false if pages ran out, so that nobody should be admitted.
bool Scheduler::PlanRunningSequences(Step& step, int& budget) {
  bool had_enough_pages = true;
  int later_rows = num_running();
  for (auto it = running_.begin(); it != running_.end() && budget > 0; ++it) {
    Sequence& sequence = *it->second;
    --later_rows;
    std::optional<PlannedRow> row = NextRow(sequence, budget, later_rows);
    if (!row) continue;
    while (!ReservePages(sequence, *row)) {
      had_enough_pages = false;
      if (std::next(it) == running_.end()) return false;
      if (!in_flight_.empty() || cache_.saves_pin_pages()) {
        // The steps and exports in flight must end first: they may free pages, and a sequence
        // cannot be preempted while it has a row in flight.
        step.rows.clear();
        return false;
      }
      Preempt(*running_.rbegin()->second);
      --later_rows;
    }
    budget -= row->tokens + row->drafts;
    step.rows.push_back(*row);
  }
  return had_enough_pages;
}

// Returns the row that a running sequence would like within `budget`, or nothing if the steps in
// flight will bring it to its maximum length. Its drafts leave one token of the budget for each of
// the `later_rows` sequences that come after it.
std::optional<Scheduler::PlannedRow> Scheduler::NextRow(const Sequence& sequence, int budget,
                                                        int later_rows) const {
  const RunningState& running = *sequence.running;
  // Each sampling row in flight adds at least one token, and leaves only its last token uncomputed.
  const int tokens_left = sequence.max_length - sequence.length() - running.sampling_rows_in_flight;
  if (tokens_left <= 0) return std::nullopt;
  const int uncomputed = running.sampling_rows_in_flight > 0
                             ? 1
                             : sequence.length() - running.computed - running.tokens_in_flight;
  const int drafts = uncomputed == 1
                         ? std::min({options_.max_drafts, tokens_left - 1, budget - 1 - later_rows})
                         : 0;
  return PlannedRow{.id = sequence.spec.id,
                    .tokens = std::min(uncomputed, budget),
                    .drafts = std::max(drafts, 0),
                    .samples = uncomputed <= budget};
}

// Gets the pages for `row`, and shortens it, drafts first, to what the cache has granted. Returns
// false if the row cannot run.
bool Scheduler::ReservePages(Sequence& sequence, PlannedRow& row) {
  const RunningState& running = *sequence.running;
  const std::optional<int> granted =
      cache_.Reserve(sequence.cache,
                     {.start = running.computed + running.tokens_in_flight,
                      .tokens = row.tokens + row.drafts,
                      // A sequence's final token is never computed.
                      .position_limit = sequence.max_length - 1},
                     /*spare_pages=*/running_.size() - 1);
  if (!granted) return false;
  if (*granted < row.tokens) {
    row.tokens = *granted;
    row.samples = false;
  }
  row.drafts = *granted - row.tokens;
  return true;
}

// Sends a running sequence back to the queue. What the cache loses meanwhile is computed again.
void Scheduler::Preempt(Sequence& sequence) {
  StopRunning(sequence);
  sequence.prompt_logprobs = {};
  waiting_.emplace(sequence.order(), &sequence);
  ++counters_.preemptions;
}

// Takes sequences from the front of the queue until one does not fit. Each either starts with a row
// in `step`, or leaves the queue to wait for more of its prefix. A restore takes up a slot's worth
// of room, since its sequence will need one.
void Scheduler::AdmitWaitingSequences(Step& step, int& budget, Work& work) {
  using Action = CacheManager::RestoreDecision::Action;
  while (!waiting_.empty() && budget > 0 &&
         running_.size() + cache_.num_restores() < options_.max_sequences) {
    Sequence& sequence = *waiting_.begin()->second;
    PageTable hit = cache_.Match(sequence.cache);
    auto [action, restore] =
        cache_.NextRestore(sequence.cache, hit, /*spare_pages=*/running_.size());
    if (action == Action::kOutOfPages) return;
    if (restore) work.restores.push_back(*std::move(restore));
    if (action == Action::kStart) {
      if (!TryStart(sequence, std::move(hit))) return;
      // The first row has no drafts, so the pages that the sequence started with are enough.
      PlannedRow row = NextRow(sequence, budget, /*later_rows=*/0).value();
      row.drafts = 0;
      CHECK(ReservePages(sequence, row));
      budget -= row.tokens;
      step.rows.push_back(row);
    }
    waiting_.erase(waiting_.begin());
  }
}

// Gives a waiting sequence its pages and a slot. Returns false if pages are too few.
bool Scheduler::TryStart(Sequence& sequence, PageTable hit) {
  // A page is left for each running sequence, or the newcomer would be preempted at once.
  const std::optional<int> computed =
      cache_.Start(sequence.cache, std::move(hit), LeaderWithComputedPrompt(sequence),
                   /*spare_pages=*/running_.size());
  if (!computed) return false;
  sequence.running = RunningState{.slot = free_slots_.back(), .computed = *computed};
  free_slots_.pop_back();
  running_.emplace(sequence.order(), &sequence);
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
  const int cached = std::min(computed, sequence.spec.prompt_length());
  sequence.cached_tokens = cached;
  if (sequence.spec.resumed) {
    counters_.resumed_tokens += sequence.length();
    counters_.recomputed_tokens += sequence.length() - computed;
  }
  if (sequence.spec.resumed || sequence.spec.fork_of) return;
  const int restored = std::min(sequence.cache.restored_tokens(), cached);
  const int from_host = std::min(sequence.cache.host_tokens(), restored);
  counters_.prompt_tokens += sequence.spec.prompt_length();
  counters_.radix_hit_tokens += cached - restored;
  counters_.host_hit_tokens += from_host;
  counters_.store_hit_tokens += restored - from_host;
}

// Prefetches take no pages and no slot, so they go on while the pools or the batch are full.
void Scheduler::PlanPrefetches(Work& work) {
  auto it = waiting_.begin();
  for (int i = 0; i < kPrefetchDepth && it != waiting_.end(); ++i, ++it) {
    if (std::optional<rank::Restore> prefetch = cache_.NextPrefetch(it->second->cache)) {
      work.prefetches.push_back(*std::move(prefetch));
    }
  }
}

// Numbers `step`, records it as in flight, and returns its plan.
rank::StepPlan Scheduler::Launch(Step step) {
  step.number = ++last_step_number_;
  rank::StepPlan plan;
  plan.set_epoch(options_.epoch);
  plan.set_step(step.number);
  for (const PlannedRow& planned : step.rows) {
    Sequence& sequence = sequences_.at(planned.id);
    RunningState& running = *sequence.running;
    rank::Row& row = *plan.add_rows();
    row.set_slot(running.slot);
    row.set_tokens(planned.tokens);
    row.set_max_drafts(planned.drafts);
    if (!running.slot_initialized) {
      running.slot_initialized = true;
      *row.mutable_init() = MakeSlotInit(sequence.spec, running.computed, sequence.max_length);
    }
    CacheManager::WritePageTables(sequence.cache, row);
    running.tokens_in_flight += planned.tokens + planned.drafts;
    if (planned.samples) ++running.sampling_rows_in_flight;
  }
  cache_.BeginStep(plan);
  in_flight_.push_back(std::move(step));
  return plan;
}

}  // namespace shardwell
