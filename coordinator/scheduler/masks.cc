// How the Scheduler asks for token masks, and keeps a sequence whose mask is late out of its steps.
#include <string>
#include <utility>
#include <vector>

#include "coordinator/scheduler/scheduler.h"

namespace shardwell {

absl::StatusOr<std::vector<MaskQuery>> Scheduler::QueryMasks(const rank::MaskRequest& request) {
  const Step& step = in_flight_.front();
  int previous_index = -1;
  for (const rank::MaskRequest::Row& row : request.rows()) {
    if (row.index() <= previous_index || row.index() >= step.rows.size() ||
        row.drafts_size() > step.rows[row.index()].drafts) {
      return absl::InternalError("the request for token masks fits no plan");
    }
    previous_index = row.index();
  }
  std::vector<MaskQuery> queries;
  for (const rank::MaskRequest::Row& row : request.rows()) {
    Sequence* sequence = SequenceOf(step, step.rows[row.index()]);
    queries.push_back(sequence != nullptr
                          ? sequence->mask_pace.Query(sequence->spec, row.drafts())
                          : MaskQuery{.drafts = {row.drafts().begin(), row.drafts().end()}});
  }
  return queries;
}

// The ranks sample the late row with no mask, and may have begun the row after it. So both are
// dropped, and the slot begins again from what is committed, in the pages that it has.
void Scheduler::DeferRow(SequenceId id) {
  const auto it = sequences_.find(id);
  if (it == sequences_.end()) return;
  Sequence& sequence = it->second;
  sequence.mask_pace.OnLate();
  if (!sequence.running) return;
  // A recurrent state has taken the dropped rows' tokens, so the sequence goes back to a snapshot.
  if (cache_.has_states()) return Preempt(sequence);
  // A drafter may repeat the token before a slot's first. A window's pages may no longer reach back
  // that far, as they do after a hit.
  if (options_.max_drafts > 0 && cache_.num_pools() > 1) return Preempt(sequence);
  sequence.running = RunningState{.slot = sequence.running->slot,
                                  .first_step = last_step_number_ + 1,
                                  .computed = sequence.running->computed};
  CacheManager::ResendPageTables(sequence.cache);
}

void Scheduler::CommitMask(SequenceId id, std::string mask, MaskCost cost) {
  const auto it = sequences_.find(id);
  if (it != sequences_.end()) it->second.mask_pace.OnMask(std::move(mask), cost);
}

// Asks for the next mask of each running sequence whose masks are made ahead of its steps.
void Scheduler::PlanMasksAhead(Work& work) {
  for (const auto& [order, sequence] : running_) {
    if (sequence->mask_pace.WantsMaskAhead()) {
      work.masks.push_back(sequence->mask_pace.Query(sequence->spec, /*drafts=*/{}));
    }
  }
}

}  // namespace shardwell
