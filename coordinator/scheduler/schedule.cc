// Scheduler::Schedule: which rows the next step has.
#include <algorithm>
#include <span>

#include "coordinator/scheduler/scheduler.h"

namespace shardwell {
namespace {

size_t PagesFor(int tokens) { return CeilDiv(tokens, kPageTokens); }

}  // namespace

Scheduler::Work Scheduler::Schedule() {
  Work work;
  if (in_flight_.size() == kMaxStepsInFlight) return work;
  Step step;
  int budget = options_.max_batched_tokens;
  if (PlanRunning(step, budget)) Admit(step, budget, work);
  if (!step.rows.empty() || store_.has_saves()) work.step = Launch(std::move(step));
  return work;
}

// `others` sequences come after this one, and each should get a token before drafts take any.
std::optional<Scheduler::PlannedRow> Scheduler::NextRow(const Sequence& sequence, int budget,
                                                        int others) const {
  const Residence& home = *sequence.home;
  // Each row in flight that samples adds at least one token, which is then the whole gap.
  const int room = sequence.max_length - sequence.length() - home.sampling_rows;
  if (room <= 0) return std::nullopt;
  const int gap = home.sampling_rows > 0 ? 1 : sequence.length() - home.computed - home.reserved;
  const int drafts = gap == 1 ? std::min({options_.max_drafts, room - 1, budget - 1 - others}) : 0;
  return PlannedRow{.id = sequence.spec.id,
                    .tokens = std::min(gap, budget),
                    .drafts = std::max(drafts, 0),
                    .samples = gap <= budget};
}

// Returns whether there were pages for all.
bool Scheduler::PlanRunning(Step& step, int& budget) {
  bool enough = true;
  int others = running();
  for (auto it = running_.begin(); it != running_.end() && budget > 0; ++it) {
    Sequence& sequence = *it->second;
    const std::optional<PlannedRow> row = NextRow(sequence, budget, --others);
    if (!row) continue;
    Residence& home = *sequence.home;
    // A sequence's last token is never computed.
    const int reach = std::min(home.computed + home.reserved + row->tokens + row->drafts,
                               sequence.max_length - 1);
    while (!cache_.Grow(home.pages, PagesFor(reach))) {
      enough = false;
      if (std::next(it) == running_.end()) return false;
      if (!in_flight_.empty() || store_.has_saves()) {
        // Let the steps in flight end first: they may free pages, and a victim has no row in
        // flight.
        step.rows.clear();
        return false;
      }
      Preempt(*running_.rbegin()->second);
      --others;
    }
    budget -= row->tokens + row->drafts;
    step.rows.push_back(*row);
  }
  return enough;
}

void Scheduler::Preempt(Sequence& sequence) {
  Evict(sequence);
  sequence.prompt_logprobs.clear();
  sequence.store_checked = false;
  waiting_.emplace(sequence.order(), &sequence);
  ++counters_.preemptions;
}

void Scheduler::Admit(Step& step, int& budget, Work& work) {
  while (!waiting_.empty() && budget > 0 &&
         running_.size() + store_.restores() < options_.max_sequences) {
    Sequence& sequence = *waiting_.begin()->second;
    // Prompt logprobs need the logits of every position.
    const bool cacheable = !sequence.spec.sampling.has_prompt_logprobs();
    PageTable hit =
        cacheable ? cache_.Match(sequence.spec.salt, sequence.spec.tokens) : PageTable();
    const bool has_missing_block = hit.size() / kPagesPerBlock < sequence.length() / kBlockTokens;
    if (options_.use_store && cacheable && has_missing_block && !sequence.store_checked) {
      if (!TryRestore(sequence, hit, work)) return;
    } else {
      if (!TryStart(sequence, std::move(hit), step)) return;
      // Drafts wait for the next step, which reserves pages for them.
      PlannedRow row = NextRow(sequence, budget, 0).value();
      row.drafts = 0;
      budget -= row.tokens;
      step.rows.push_back(row);
    }
    waiting_.erase(waiting_.begin());
  }
}

bool Scheduler::TryRestore(Sequence& sequence, PageTable& hit, Work& work) {
  const size_t found = hit.size();
  const size_t whole = sequence.spec.tokens.size() / kBlockTokens * kPagesPerBlock;
  const PageCounts counts = allocator_.counts();
  // What is restored must still be there when the sequence starts, so wait until it could start.
  if (PagesFor(sequence.length()) - found + running_.size() > counts.free + counts.cached ||
      !cache_.Grow(hit, whole)) {
    return false;
  }
  sequence.store_checked = true;
  work.restores.push_back(store_.BeginRestore(sequence.spec, std::move(hit), found, sequence.keys));
  work.restores.back().set_epoch(options_.epoch);
  return true;
}

// A page that holds the sequence's last tokens, if there is one. The last token is always computed,
// for its logits, and a shared page is never written: so the sequence gets a copy.
std::optional<PageLease> Scheduler::TakeTailToCopy(const Sequence& sequence, PageTable& hit) {
  if (hit.size() * kPageTokens == sequence.length()) {
    PageLease tail = std::move(hit.back());
    hit.pop_back();
    return tail;
  }
  const SequenceSpec& spec = sequence.spec;
  const auto leader = spec.fork_of ? sequences_.find(*spec.fork_of) : sequences_.end();
  if (leader == sequences_.end() || sequence.length() != spec.prompt_length ||
      hit.size() != spec.prompt_length / kPageTokens) {
    return std::nullopt;
  }
  const std::optional<Residence>& home = leader->second.home;
  if (!home || home->computed < spec.prompt_length) return std::nullopt;
  return home->pages[hit.size()].Share();
}

bool Scheduler::TryStart(Sequence& sequence, PageTable hit, Step& step) {
  std::optional<PageLease> tail = TakeTailToCopy(sequence, hit);
  const size_t shared = hit.size();
  const size_t size = PagesFor(sequence.length());
  // A page is left for each running sequence, or the newcomer would be preempted at once.
  const auto fits = [&] {
    const PageCounts counts = allocator_.counts();
    return size - shared + running_.size() <= counts.free + counts.cached;
  };
  if (!fits()) tail.reset();
  if (!fits() || !cache_.Grow(hit, size)) return false;

  int computed = static_cast<int>(shared * kPageTokens);
  if (tail) {
    step.copies.emplace_back(tail->group(), hit.back().group());
    step.pinned.push_back(*std::move(tail));
    computed = sequence.length() - 1;
  }
  sequence.home = {.slot = free_slots_.back(),
                   .pages = std::move(hit),
                   .published = shared,
                   .computed = computed};
  free_slots_.pop_back();
  running_.emplace(sequence.order(), &sequence);

  if (!sequence.cached_tokens) {
    const int cached = std::min(computed, sequence.spec.prompt_length);
    sequence.cached_tokens = cached;
    if (!sequence.spec.fork_of) {
      const int from_store = std::min(sequence.restored_tokens, cached);
      counters_.prompt_tokens += sequence.spec.prompt_length;
      counters_.store_hit_tokens += from_store;
      counters_.radix_hit_tokens += cached - from_store;
    }
  }
  return true;
}

rank::StepPlan Scheduler::Launch(Step step) {
  rank::StepPlan plan;
  step.number = ++last_step_;
  plan.set_epoch(options_.epoch);
  plan.set_step(step.number);
  for (const auto& [from, to] : step.copies) {
    rank::PageCopy& copy = *plan.add_copies();
    copy.set_from(from.index());
    copy.set_to(to.index());
  }
  for (const PlannedRow& planned : step.rows) {
    Sequence& sequence = sequences_.at(planned.id);
    Residence& home = *sequence.home;
    rank::Row& row = *plan.add_rows();
    row.set_slot(home.slot);
    row.set_tokens(planned.tokens);
    row.set_max_drafts(planned.drafts);
    if (!std::exchange(home.announced, true)) {
      rank::SlotInit& init = *row.mutable_init();
      init.mutable_tokens()->Assign(sequence.spec.tokens.begin(), sequence.spec.tokens.end());
      init.set_prompt_length(sequence.spec.prompt_length);
      init.set_computed(home.computed);
      init.set_max_length(sequence.max_length);
      *init.mutable_sampling() = sequence.spec.sampling;
    }
    row.set_first_page(static_cast<int>(home.pages_sent));
    for (; home.pages_sent < home.pages.size(); ++home.pages_sent) {
      row.add_pages(home.pages[home.pages_sent].group().index());
    }
    home.reserved += planned.tokens + planned.drafts;
    home.sampling_rows += planned.samples ? 1 : 0;
  }
  store_.TakeSaves(plan, step.pinned);
  in_flight_.push_back(std::move(step));
  return plan;
}

}  // namespace shardwell
