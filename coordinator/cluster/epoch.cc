#include "coordinator/cluster/epoch.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>

#include "base/status.h"
#include "coordinator/cluster/mask_maker.h"

namespace shardwell {
namespace {

SchedulerOptions OptionsFor(uint64_t epoch, const std::vector<const Member*>& ranks,
                            const rank::Assign& assign) {
  const auto least = [&](int (rank::Loaded::*field)() const) {
    int value = std::numeric_limits<int>::max();
    for (const Member* rank : ranks) value = std::min(value, (*rank->loaded.*field)());
    return value;
  };
  return {.epoch = epoch,
          .pages = least(&rank::Loaded::pages),
          .max_model_len = assign.max_model_len(),
          .max_sequences = least(&rank::Loaded::max_sequences),
          .max_batched_tokens = least(&rank::Loaded::max_batched_tokens),
          .max_drafts = assign.speculation().max_drafts(),
          .use_store = std::ranges::all_of(
              ranks, [](const Member* rank) { return rank->loaded->saves_blocks(); }),
          .window = ranks[0]->loaded->window(),
          .window_pages = least(&rank::Loaded::window_pages)};
}

bool TokensAreKnown(const rank::RowResult& row, int vocab) {
  const auto known = [vocab](TokenId id) { return id >= 0 && id < vocab; };
  const auto all_known = [&](const rank::Logprobs& logprobs) {
    return std::ranges::all_of(logprobs.top_tokens(), known);
  };
  return std::ranges::all_of(row.tokens(), known) &&
         std::ranges::all_of(row.logprobs(), all_known) &&
         std::ranges::all_of(row.prompt_logprobs(), all_known);
}

}  // namespace

Epoch::Epoch(uint64_t number, std::vector<const Member*> ranks, const ClusterOptions& options,
             const Clock& clock)
    : ranks_(std::move(ranks)),
      options_(options),
      clock_(clock),
      scheduler_(OptionsFor(number, ranks_, options.assignment)),
      results_(ranks_.size()),
      exported_(ranks_.size()) {}

void Epoch::Pump() {
  if (scheduler_.steps_in_flight() == 0) step_since_ = clock_.now;
  if (exporting_.empty()) export_since_ = clock_.now;
  for (bool more = true; more;) {
    Scheduler::Work work = scheduler_.Schedule();
    for (rank::Restore& restore : work.restores) {
      ExpectAnswers(restore);
      rank::CoordinatorMessage message;
      *message.mutable_restore() = std::move(restore);
      Broadcast(std::move(message));
    }
    more = work.step.has_value();
    if (more) {
      if (!work.step->saves().empty()) exporting_.push_back(work.step->step());
      rank::CoordinatorMessage message;
      *message.mutable_plan() = *std::move(work.step);
      Broadcast(std::move(message));
    }
    for (rank::Restore& prefetch : work.prefetches) {
      rank::CoordinatorMessage message;
      *message.mutable_prefetch() = std::move(prefetch);
      Broadcast(std::move(message));
    }
  }
}

// A rank waits for the store at most as long as computing the blocks would take, those of earlier
// restores included.
void Epoch::ExpectAnswers(const rank::Restore& restore) {
  restoring_blocks_ += restore.blocks_size();
  const int64_t steps =
      1 + restoring_blocks_ * kBlockTokens / scheduler_.options().max_batched_tokens;
  const absl::Duration wait = absl::Milliseconds(options_.assignment.cache().restore_wait_ms());
  restores_[restore.id()] = {.answered = std::vector<bool>(ranks_.size()),
                             .blocks = restore.blocks_size(),
                             .deadline = clock_.now + wait + steps * options_.timeouts.step};
}

bool Epoch::RestoreIsOverdue() const {
  return !restores_.empty() && clock_.now > restores_.begin()->second.deadline;
}

absl::Status Epoch::OnResult(int rank, rank::StepResult result) {
  std::deque<rank::StepResult>& own = results_[rank];
  if (own.size() == scheduler_.steps_in_flight() || result.step() != committed_ + own.size() + 1) {
    return Invalid("it answered step ", result.step(), " out of turn");
  }
  for (const rank::RowResult& row : result.rows()) {
    if (!TokensAreKnown(row, options_.assignment.sampled_vocab()))
      return Invalid("it sent a token that the model lacks");
  }
  if (own.empty()) ++confirmations_;
  own.push_back(std::move(result));
  return absl::OkStatus();
}

absl::Status Epoch::OnMaskRequest(int rank, rank::MaskRequest request) {
  const size_t answered = results_[0].size();
  if (rank != 0 || request.rows().empty() || answered == scheduler_.steps_in_flight() ||
      request.step() != committed_ + answered + 1 || request.step() == masked_) {
    return Invalid("it asked for the masks of step ", request.step(), " out of turn");
  }
  masked_ = request.step();
  mask_request_ = std::move(request);
  return AnswerMaskRequest();
}

absl::Status Epoch::AnswerMaskRequest() {
  if (!mask_request_ || masked_ != committed_ + 1) return absl::OkStatus();
  const rank::MaskRequest request = *std::exchange(mask_request_, std::nullopt);
  ASSIGN_OR_RETURN(std::vector<MaskQuery> queries, scheduler_.QueryMasks(request));
  MakeMasks(
      std::move(queries), options_,
      [weak = std::weak_ptr(self_), epoch = request.epoch(), step = masked_](rank::Masks masks) {
        masks.set_epoch(epoch);
        masks.set_step(step);
        rank::CoordinatorMessage message;
        *message.mutable_masks() = std::move(masks);
        if (const auto self = weak.lock()) (*self)->Broadcast(std::move(message));
      });
  return absl::OkStatus();
}

absl::StatusOr<std::vector<SequenceOutput>> Epoch::Commit() {
  const uint64_t digest = results_[0].front().digest();
  rank::StepResult result = std::move(results_[0].front());
  for (size_t rank = 0; rank < results_.size(); ++rank) {
    if (rank > 0 && results_[rank].front().digest() != digest) {
      return absl::DataLossError(absl::StrCat("ranks 0 and ", rank, " sampled different tokens"));
    }
    results_[rank].pop_front();
    if (results_[rank].empty()) --confirmations_;
  }
  ASSIGN_OR_RETURN(std::vector<SequenceOutput> outputs, scheduler_.Commit(std::move(result)));
  ++committed_;
  // A rank begins an export only when it takes up the plan, which is after the step before.
  if (!exporting_.empty() && exporting_.front() > committed_) export_since_ = clock_.now;
  step_since_ = clock_.now;
  Pump();
  return outputs;
}

absl::Status Epoch::OnExported(int rank, const rank::Exported& exported) {
  if (exported_[rank] == exporting_.size() || exporting_[exported_[rank]] != exported.step()) {
    return Invalid("it reported the saves of step ", exported.step(), " out of turn");
  }
  ++exported_[rank];
  if (std::ranges::min(exported_) == 0) return absl::OkStatus();
  for (size_t& count : exported_) --count;
  exporting_.pop_front();
  export_since_ = clock_.now;
  scheduler_.CommitExport();
  Pump();
  return absl::OkStatus();
}

absl::Status Epoch::OnRestored(int rank, const rank::Restored& restored) {
  const auto it = restores_.find(restored.id());
  if (it == restores_.end() || it->second.answered[rank]) {
    return Invalid("it answered restore ", restored.id(), " unasked");
  }
  auto& [answered, answers, least, blocks, deadline] = it->second;
  if (answers == 0) least = restored;
  answered[rank] = true;
  least.set_blocks(std::min(least.blocks(), restored.blocks()));
  least.set_exact_blocks(std::min(least.exact_blocks(), restored.exact_blocks()));
  least.set_host_blocks(std::min(least.host_blocks(), restored.host_blocks()));
  if (++answers < ranks_.size()) return absl::OkStatus();
  scheduler_.CommitRestore(least);
  restoring_blocks_ -= blocks;
  restores_.erase(it);
  Pump();
  return absl::OkStatus();
}

absl::Duration Epoch::StepAge() const {
  return scheduler_.steps_in_flight() > 0 ? clock_.now - step_since_ : absl::ZeroDuration();
}

absl::Duration Epoch::ExportAge() const {
  return exporting_.empty() ? absl::ZeroDuration() : clock_.now - export_since_;
}

void Epoch::Broadcast(rank::CoordinatorMessage message) const {
  const SharedMessage shared = std::make_shared<rank::CoordinatorMessage>(std::move(message));
  for (const Member* rank : ranks_) rank->link.send(shared);
}

}  // namespace shardwell
