// Scheduler::Schedule: which rows the next step has.
#include <algorithm>
#include <span>

#include "coordinator/scheduler/scheduler.h"

namespace shardwell {

Scheduler::Work Scheduler::Schedule() {
  Work work;
  if (in_flight_.size() == kMaxStepsInFlight) return work;
  Step step;
  int budget = options_.max_batched_tokens;
  if (PlanRunning(step, budget)) Admit(step, budget, work);
  full_ = budget > 0 && !waiting_.empty();
  if (options_.use_store) Prefetch(work);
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

// Gets the pages for a row, which it shortens if window pages are few: more come free as it goes.
bool Scheduler::Reserve(Sequence& sequence, PlannedRow& row) {
  Residence& home = *sequence.home;
  const int start = home.computed + home.reserved;
  // A sequence's last token is never computed.
  const auto pages_for = [&](int tokens) {
    return PagesFor(std::min(start + tokens, sequence.max_length - 1));
  };
  if (pages_for(1) > windows_.Reach(home.window)) return false;
  const auto room =
      static_cast<int>(windows_.Reach(home.window, running_.size() - 1) * kPageTokens);
  const int tokens = std::clamp(room - start, 1, row.tokens + row.drafts);
  if (!cache_.Grow(home.pages, pages_for(tokens))) return false;
  windows_.Grow(home.window, pages_for(tokens));
  row.samples &= tokens >= row.tokens;
  row.tokens = std::min(row.tokens, tokens);
  row.drafts = tokens - row.tokens;
  return true;
}

// Returns whether there were pages for all.
bool Scheduler::PlanRunning(Step& step, int& budget) {
  bool enough = true;
  int others = running();
  for (auto it = running_.begin(); it != running_.end() && budget > 0; ++it) {
    Sequence& sequence = *it->second;
    std::optional<PlannedRow> row = NextRow(sequence, budget, --others);
    if (!row) continue;
    while (!Reserve(sequence, *row)) {
      enough = false;
      if (std::next(it) == running_.end()) return false;
      if (!in_flight_.empty() || store_.saves_pin_pages()) {
        // Let the steps and exports in flight end first: they may free pages, and a victim has no
        // row in flight.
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
  sequence.search = {};
  waiting_.emplace(sequence.order(), &sequence);
  ++counters_.preemptions;
}

rank::StepPlan Scheduler::Launch(Step step) {
  rank::StepPlan plan;
  step.number = ++last_step_;
  plan.set_epoch(options_.epoch);
  plan.set_step(step.number);
  plan.mutable_copies()->Add(step.copies.begin(), step.copies.end());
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
    size_t& sent = home.window_sent = std::max(home.window_sent, home.window.first);
    row.set_first_window_page(static_cast<int>(sent));
    for (; sent < home.window.end(); ++sent)
      row.add_window_pages(home.window.at(sent).group().index());
    home.reserved += planned.tokens + planned.drafts;
    home.sampling_rows += planned.samples ? 1 : 0;
  }
  store_.TakeSaves(plan);
  in_flight_.push_back(std::move(step));
  return plan;
}

}  // namespace shardwell
