// Scheduler::Schedule, which divides a step's budget: first among the decodes, then among the
// prefills, running or waiting, and last among the drafts.
#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "coordinator/scheduler/scheduler.h"

namespace shardwell {
namespace {

// The number of sequences at the front of the queue whose blocks are prefetched to the host tier,
// and that may ask a prefill for a snapshot.
constexpr int kPrefetchDepth = 16;
// The shortest-first lane admits nobody more in a step once this many sequences have not fitted,
// since each try searches the cache. The other lane stops at the first.
constexpr int kMaxMisfits = 2;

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
  PlanMasksAhead(work);
  OnAdapterReady(adapters_.Assign(work.adapters));
  if (in_flight_.size() == kMaxStepsInFlight) return work;
  Step step;
  bool has_budget_left = true;
  if (PlanDecodes()) {
    int wanted_drafts = 0;
    for (const auto& [order, sequence] : running_) wanted_drafts += WantedDrafts(*sequence);
    // If decodes take the whole budget they hold every slot, so a newcomer would displace one of
    // them, and can have its token.
    const int budget = std::max(FairShare::PrefillBudget(UnplannedBudget(), wanted_drafts), 1);
    const int in_turn = FairShare::InTurnBudget(budget);
    bool admits = true;
    const int left = budget - in_turn + PlanPrefills(Lane::kInTurn, in_turn, admits, work);
    has_budget_left = PlanPrefills(Lane::kShortestFirst, left, admits, work) > 0;
    step.rows = FinishRows();
  }
  AwaitSharedPrefixes();
  queue_is_blocked_ = has_budget_left && share_.has_waiting();
  PlanPrefetches(work);
  if (!step.rows.empty() || cache_.has_queued_work()) work.step = Launch(std::move(step));
  return work;
}

// Returns the number of known tokens that will be left to compute after the steps in flight.
int Scheduler::UncomputedTokens(const Sequence& sequence) {
  const RunningState& running = *sequence.running;
  // Each sampling row in flight adds at least one token, and leaves only its last token uncomputed.
  if (running.sampling_rows_in_flight > 0) return 1;
  return sequence.length() - running.computed - running.tokens_in_flight;
}

// Returns how many of those the next step may compute. That is none if the steps in flight will
// bring the sequence to its maximum length, and leaves out the last if its mask is not ready.
int Scheduler::ReadyTokens(const Sequence& sequence) {
  const int sampling_rows = sequence.running->sampling_rows_in_flight;
  if (sequence.length() + sampling_rows >= sequence.max_length) return 0;
  return UncomputedTokens(sequence) - (sequence.mask_pace.MaySample(sampling_rows > 0) ? 0 : 1);
}

// Returns the most drafts that the sequence's planned row could verify. A first row has none.
int Scheduler::WantedDrafts(const Sequence& sequence) const {
  const RunningState& running = *sequence.running;
  if (running.planned_tokens != 1 || UncomputedTokens(sequence) != 1 || !running.slot_initialized ||
      !sequence.mask_pace.MayDraft()) {
    return 0;
  }
  const int room = sequence.max_length - sequence.length() - running.sampling_rows_in_flight;
  return std::min(options_.max_drafts, room - 1);
}

int Scheduler::UnplannedBudget() const {
  int budget = options_.max_batched_tokens;
  for (const auto& [order, sequence] : running_) budget -= sequence->running->planned_tokens;
  return budget;
}

// Gets the pages for a row of `tokens` tokens. Returns for how many of them it has pages.
int Scheduler::ReservePages(Sequence& sequence, int tokens) {
  const RunningState& running = *sequence.running;
  const CacheManager::RowRequest row{.start = running.computed + running.tokens_in_flight,
                                     .tokens = tokens,
                                     // A sequence's final token is never computed.
                                     .position_limit = sequence.max_length - 1};
  return cache_.Reserve(sequence.cache, row, /*spare_pages=*/running_.size() - 1).value_or(0);
}

// Gets each running sequence the pages for its next token, and plans that token if it is the only
// one that is ready. Those decodes come first, so that no prefill takes the last page from one.
// Returns false if there can be no rows for now.
bool Scheduler::PlanDecodes() {
  for (const auto& [order, sequence] : running_) {
    RunningState& running = *sequence->running;
    running.ready_tokens = ReadyTokens(*sequence);
    running.planned_tokens = 0;
    if (running.ready_tokens != 1) continue;
    if (!ReserveNextToken(*sequence)) return false;
    running.planned_tokens = running.ready_tokens;
  }
  for (const auto& [order, sequence] : running_) {
    if (sequence->running->ready_tokens > 1 && !ReserveNextToken(*sequence)) return false;
  }
  return true;
}

// Gets the pages for a running sequence's next token, and preempts others if they run out. If the
// sequence is itself the first to preempt, it is left with no ready token. Returns false if there
// can be no rows for now.
bool Scheduler::ReserveNextToken(Sequence& sequence) {
  while (ReservePages(sequence, 1) == 0) {
    Sequence& victim = sequences_.at(share_.FirstToPreempt());
    if (&victim == &sequence) {
      sequence.running->ready_tokens = 0;
      break;
    }
    // The steps and exports in flight end first, since they may free pages.
    if (!in_flight_.empty() || cache_.saves_pin_pages()) return false;
    Preempt(victim);
  }
  return true;
}

// Returns the running sequences that could use more tokens than are planned for them. One whose
// blocks others wait for counts as ending there, so that they do not wait for a long prefill.
std::vector<FairShare::Prefill> Scheduler::UnfinishedPrefills() {
  std::vector<FairShare::Prefill> prefills;
  for (const auto& [order, sequence] : running_) {
    const RunningState& running = *sequence->running;
    const int tokens = running.ready_tokens - running.planned_tokens;
    if (tokens == 0) continue;
    const int start = running.computed + running.tokens_in_flight + running.planned_tokens;
    const int awaited = cache_.TokensUntilAwaited(sequence->cache, start).value_or(tokens);
    prefills.push_back({&sequence->spec, std::min(tokens, awaited)});
  }
  return prefills;
}

// Spends `budget` on the prefills in a lane's order, and returns what is left. Waiting sequences
// are admitted only as the budget reaches them, and only while `admits` is set.
int Scheduler::PlanPrefills(Lane lane, int budget, bool& admits, Work& work) {
  if (budget == 0) return 0;
  FairShare::Line line = share_.LineUpWaiting(lane, HasFreeSlot());
  share_.LineUpPrefills(lane, UnfinishedPrefills(), line);
  int misfits_left = lane == Lane::kInTurn ? 1 : kMaxMisfits;
  while (budget > 0 && !line.empty()) {
    const FairShare::Contender next = line.top();
    line.pop();
    Sequence& sequence = sequences_.at(next.id);
    if (next.waiting && admits && misfits_left > 0) {
      const Admission admission = Admit(sequence, lane == Lane::kInTurn, work);
      if (admission == Admission::kLeftQueue) {
        share_.LineUpNext(lane, sequence.spec, line);
        // The sequence may now wait for a prefill's blocks, which moves that prefill up.
        if (!sequence.running) share_.LineUpPrefills(lane, UnfinishedPrefills(), line);
      }
      if (admission == Admission::kDoesNotFit) --misfits_left;
      if (admission == Admission::kAwaitsPages) admits = false;
    }
    if (!sequence.running) continue;
    RunningState& running = *sequence.running;
    const int wanted = std::min(running.ready_tokens, running.planned_tokens + budget);
    if (wanted == running.planned_tokens) continue;
    const int granted = std::max(ReservePages(sequence, wanted), running.planned_tokens);
    budget -= granted - running.planned_tokens;
    running.planned_tokens = granted;
  }
  return budget;
}

// Returns the planned rows, with drafts for as long as the budget and the pages last.
std::vector<Scheduler::PlannedRow> Scheduler::FinishRows() {
  int budget = UnplannedBudget();
  std::vector<PlannedRow> rows;
  for (const auto& [order, sequence] : running_) {
    RunningState& running = *sequence->running;
    running.starting = false;
    if (running.planned_tokens == 0) continue;
    int drafts = std::min(WantedDrafts(*sequence), budget);
    if (drafts > 0) drafts = std::max(ReservePages(*sequence, 1 + drafts) - 1, 0);
    budget -= drafts;
    rows.push_back({.id = sequence->spec.id,
                    .tokens = running.planned_tokens,
                    .drafts = drafts,
                    .samples = running.planned_tokens == UncomputedTokens(*sequence)});
  }
  return rows;
}

// A snapshot cannot be taken afterwards. So a sequence that shares a prefix with a prefill begins
// to wait for it now, and not only when the budget reaches it.
void Scheduler::AwaitSharedPrefixes() {
  if (!cache_.has_states() || !cache_.has_claims()) return;
  for (const SequenceId id : share_.FirstWaiting(kPrefetchDepth)) {
    Sequence& sequence = sequences_.at(id);
    if (cache_.WaitForIncomingBlocks(sequence.cache, cache_.Match(sequence.cache))) {
      share_.Dequeue(sequence.spec);
    }
  }
}

// Prefetches take no pages and no slot, so they go on while the pools or the batch are full.
void Scheduler::PlanPrefetches(Work& work) {
  for (const SequenceId id : share_.FirstWaiting(kPrefetchDepth)) {
    if (std::optional<rank::Restore> prefetch = cache_.NextPrefetch(sequences_.at(id).cache)) {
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
      if (sequence.spec.adapter != nullptr) {
        row.mutable_init()->set_adapter_slot(*adapters_.ReadySlotOf(sequence.spec));
      }
    }
    CacheManager::WritePageTables(sequence.cache, row);
    running.tokens_in_flight += planned.tokens + planned.drafts;
    cache_.WriteState(sequence.cache, running.computed + running.tokens_in_flight, row);
    if (planned.samples) ++running.sampling_rows_in_flight;
  }
  cache_.BeginStep(plan);
  in_flight_.push_back(std::move(step));
  return plan;
}

}  // namespace shardwell
