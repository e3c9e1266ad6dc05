#include "coordinator/cluster/epoch.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>

#include "base/rank_timing.h"
#include "base/status.h"
#include "coordinator/cluster/rank_pools.h"

namespace shardwell {
namespace {

// Returns rank 0's pools, each with the fewest pages that any rank has for it.
std::vector<PoolOptions> CommonPools(const std::vector<const Member*>& ranks,
                                     int snapshot_interval) {
  std::vector<PoolOptions> common;
  for (const RankPool& pool : PoolsOf(*ranks[0]->loaded)) common.push_back(pool.options);
  for (const Member* rank : ranks) {
    const std::vector<RankPool> pools = PoolsOf(*rank->loaded);
    for (size_t pool = 0; pool < common.size(); ++pool) {
      const int pages = pool < pools.size() ? pools[pool].options.pages : 0;
      common[pool].pages = std::min(common[pool].pages, pages);
    }
  }
  common.back().snapshot_interval = snapshot_interval;
  return common;
}

// Returns options that stay within the limits of every rank.
SchedulerOptions OptionsFor(uint64_t epoch, const std::vector<const Member*>& ranks,
                            const ClusterOptions& options) {
  const rank::Assign& assign = options.assignment;
  const auto least = [&](int (rank::Loaded::*field)() const) {
    int value = std::numeric_limits<int>::max();
    for (const Member* rank : ranks) value = std::min(value, (*rank->loaded.*field)());
    return value;
  };
  return {.epoch = epoch,
          .pools = CommonPools(ranks, options.snapshot_interval),
          .max_model_len = assign.max_model_len(),
          .max_sequences = least(&rank::Loaded::max_sequences),
          .max_batched_tokens = least(&rank::Loaded::max_batched_tokens),
          .max_drafts = assign.speculation().max_drafts(),
          .use_store = std::ranges::all_of(
              ranks, [](const Member* rank) { return rank->loaded->saves_blocks(); }),
          .adapter_slots = assign.lora().slots()};
}

bool TokensAreInVocab(const rank::RowResult& row, int vocab) {
  const auto in_vocab = [vocab](TokenId id) { return id >= 0 && id < vocab; };
  const auto all_in_vocab = [&](const rank::Logprobs& logprobs) {
    return std::ranges::all_of(logprobs.top_tokens(), in_vocab);
  };
  return std::ranges::all_of(row.tokens(), in_vocab) &&
         std::ranges::all_of(row.logprobs(), all_in_vocab) &&
         std::ranges::all_of(row.prompt_logprobs(), all_in_vocab);
}

}  // namespace

Epoch::Epoch(uint64_t number, std::vector<const Member*> ranks, const ClusterOptions& options,
             const Clock& clock, const BlockDirectory& directory)
    : ranks_(std::move(ranks)),
      options_(options),
      clock_(clock),
      directory_(directory),
      scheduler_(OptionsFor(number, ranks_, options)),
      results_(ranks_.size()),
      mask_maker_(scheduler_, options,
                  {.masks = [this](rank::Masks masks) { SendMasks(std::move(masks)); },
                   .sequence_ready = [this] { SendWork(); }}),
      exported_counts_(ranks_.size()),
      adapters_(number, ranks_, clock) {}

void Epoch::SendWork() {
  if (scheduler_.steps_in_flight() == 0) step_since_ = clock_.now;
  if (exporting_steps_.empty()) export_since_ = clock_.now;
  for (bool more = true; more;) {
    Scheduler::Work work = scheduler_.Schedule();
    mask_maker_.MakeAhead(std::move(work.masks));
    for (AdapterLoad& load : work.adapters) adapters_.Begin(std::move(load));
    for (rank::Restore& restore : work.restores) {
      ExpectAnswers(restore);
      directory_.AddSources(ranks_, restore);
      rank::CoordinatorMessage message;
      *message.mutable_restore() = std::move(restore);
      Broadcast(std::move(message));
    }
    more = work.step.has_value();
    if (more) {
      if (!work.step->saves().empty()) exporting_steps_.push_back(work.step->step());
      rank::CoordinatorMessage message;
      *message.mutable_plan() = *std::move(work.step);
      Broadcast(std::move(message));
    }
    for (rank::Restore& prefetch : work.prefetches) Prefetch(std::move(prefetch));
  }
  if (scheduler_.idle() && audit_status_.ok()) audit_status_ = scheduler_.Audit();
}

void Epoch::Prefetch(rank::Restore blocks) const {
  directory_.AddSources(ranks_, blocks);
  rank::CoordinatorMessage message;
  *message.mutable_prefetch() = std::move(blocks);
  Broadcast(std::move(message));
}

// Sets the deadline of a restore that is being sent. A rank waits for the store at most as long as
// it would take to compute the blocks, including those of earlier restores.
void Epoch::ExpectAnswers(const rank::Restore& restore) {
  // Without its window or its snapshot, a hit may have to be computed from its very start.
  const int first = restore.blocks(0).pool() == kPrefixPool ? restore.blocks(0).start() : 0;
  const int blocks = BlocksSpanned(first, restore.blocks().rbegin()->start());
  restoring_blocks_ += blocks;
  const int64_t steps =
      1 + restoring_blocks_ * kBlockTokens / scheduler_.options().max_batched_tokens;
  const absl::Duration wait = absl::Milliseconds(options_.assignment.cache().restore_wait_ms());
  restores_[restore.id()] = {.answered = std::vector<bool>(ranks_.size()),
                             .blocks = blocks,
                             .deadline = clock_.now + wait + steps * options_.timeouts.step};
}

bool Epoch::RestoreIsOverdue() const {
  return !restores_.empty() && clock_.now > restores_.begin()->second.deadline;
}

absl::Status Epoch::OnResult(int rank, rank::StepResult result) {
  std::deque<rank::StepResult>& pending = results_[rank];
  if (pending.size() == scheduler_.steps_in_flight() ||
      result.step() != last_committed_step_ + pending.size() + 1) {
    return Invalid("it answered step ", result.step(), " out of turn");
  }
  for (const rank::RowResult& row : result.rows()) {
    if (!TokensAreInVocab(row, options_.assignment.sampled_vocab())) {
      return Invalid("it sent a token that the model lacks");
    }
  }
  if (pending.empty()) ++ranks_with_results_;
  pending.push_back(std::move(result));
  return absl::OkStatus();
}

absl::Status Epoch::OnMaskRequest(int rank, rank::MaskRequest request) {
  // Only rank 0 may ask, and only once, for the first step in flight that it has not answered.
  const size_t answered = results_[0].size();
  if (rank != 0 || request.rows().empty() || answered == scheduler_.steps_in_flight() ||
      request.step() != last_committed_step_ + answered + 1 ||
      request.step() == last_masked_step_) {
    return Invalid("it asked for the masks of step ", request.step(), " out of turn");
  }
  last_masked_step_ = request.step();
  mask_request_ = std::move(request);
  return AnswerMaskRequest();
}

absl::Status Epoch::AnswerMaskRequest() {
  if (!mask_request_ || last_masked_step_ != last_committed_step_ + 1) return absl::OkStatus();
  const rank::MaskRequest request = *std::move(mask_request_);
  mask_request_.reset();
  ASSIGN_OR_RETURN(std::vector<MaskQuery> queries, scheduler_.QueryMasks(request));
  mask_maker_.MakeForStep(request, std::move(queries));
  return absl::OkStatus();
}

void Epoch::SendMasks(rank::Masks masks) const {
  rank::CoordinatorMessage message;
  *message.mutable_masks() = std::move(masks);
  Broadcast(std::move(message));
}

absl::StatusOr<std::vector<SequenceOutput>> Epoch::Commit() {
  const uint64_t digest = results_[0].front().digest();
  rank::StepResult result = std::move(results_[0].front());
  for (size_t rank = 0; rank < results_.size(); ++rank) {
    if (rank > 0 && results_[rank].front().digest() != digest) {
      return absl::DataLossError(absl::StrCat("ranks 0 and ", rank, " sampled different tokens"));
    }
    results_[rank].pop_front();
    if (results_[rank].empty()) --ranks_with_results_;
  }
  ASSIGN_OR_RETURN(std::vector<SequenceOutput> outputs, scheduler_.Commit(std::move(result)));
  ++last_committed_step_;
  // A rank begins an export only when it starts the plan, so the time before that does not count.
  if (!exporting_steps_.empty() && exporting_steps_.front() > last_committed_step_) {
    export_since_ = clock_.now;
  }
  mask_maker_.RecordStepTime(clock_.now - step_since_);
  step_since_ = clock_.now;
  SendWork();
  return outputs;
}

absl::Status Epoch::OnExported(int rank, const rank::Exported& exported) {
  if (exported_counts_[rank] == exporting_steps_.size() ||
      exporting_steps_[exported_counts_[rank]] != exported.step()) {
    return Invalid("it reported the saves of step ", exported.step(), " out of turn");
  }
  ++exported_counts_[rank];
  if (std::ranges::min(exported_counts_) == 0) return absl::OkStatus();
  for (size_t& count : exported_counts_) --count;
  exporting_steps_.pop_front();
  export_since_ = clock_.now;
  scheduler_.CommitExport();
  SendWork();
  return absl::OkStatus();
}

absl::Status Epoch::OnRestored(int rank, const rank::Restored& restored) {
  const auto it = restores_.find(restored.id());
  if (it == restores_.end() || it->second.answered[rank]) {
    return Invalid("it answered restore ", restored.id(), " unasked");
  }
  RestoreAnswers& answers = it->second;
  rank::Restored& minimum = answers.minimum;
  if (answers.count == 0) minimum = restored;
  answers.answered[rank] = true;
  ++answers.count;
  if (restored.blocks() != minimum.blocks()) answers.agree = false;
  minimum.set_blocks(std::min(minimum.blocks(), restored.blocks()));
  minimum.set_exact_blocks(std::min(minimum.exact_blocks(), restored.exact_blocks()));
  minimum.set_host_blocks(std::min(minimum.host_blocks(), restored.host_blocks()));
  minimum.set_host_or_peer_blocks(
      std::min(minimum.host_or_peer_blocks(), restored.host_or_peer_blocks()));
  if (answers.count < ranks_.size()) return absl::OkStatus();
  scheduler_.CommitRestore(minimum, answers.agree);
  restoring_blocks_ -= answers.blocks;
  restores_.erase(it);
  SendWork();
  return absl::OkStatus();
}

absl::StatusOr<Epoch::Refusal> Epoch::OnAdapterLoaded(int rank, const rank::AdapterLoaded& loaded) {
  ASSIGN_OR_RETURN(const std::optional<AdapterTransfers::Outcome> outcome,
                   adapters_.OnLoaded(rank, loaded));
  if (!outcome) return Refusal{};
  Refusal refusal{scheduler_.CommitAdapter(outcome->slot, outcome->status.ok()), outcome->status};
  SendWork();
  return refusal;
}

bool Epoch::AdapterIsOverdue() const {
  return adapters_.StalledFor() > (Scheduler::kMaxStepsInFlight + 1) * options_.timeouts.step;
}

absl::Duration Epoch::StepAge() const {
  return scheduler_.steps_in_flight() > 0 ? clock_.now - step_since_ : absl::ZeroDuration();
}

absl::Duration Epoch::ExportAge() const {
  return exporting_steps_.empty() ? absl::ZeroDuration() : clock_.now - export_since_;
}

void Epoch::Broadcast(rank::CoordinatorMessage message) const {
  const SharedMessage shared = std::make_shared<rank::CoordinatorMessage>(std::move(message));
  for (const Member* rank : ranks_) rank->link.send(shared);
}

}  // namespace shardwell
