// How sequences enter and leave the Scheduler, and how it applies results. Planning is in
// schedule.cc, admission.cc and masks.cc.
#include "coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace shardwell {
namespace {

SchedulerOptions WithinStatePool(SchedulerOptions options) {
  if (const PoolOptions& last = options.pools.back(); !IsPaged(last.retention)) {
    options.max_sequences = std::clamp(last.pages / kStatesPerSequence, 1, options.max_sequences);
  }
  return options;
}

}  // namespace

SchedulerCounters& SchedulerCounters::operator+=(const SchedulerCounters& other) {
  using C = SchedulerCounters;
  for (const auto field :
       {&C::prompt_tokens, &C::generated_tokens, &C::radix_hit_tokens, &C::host_hit_tokens,
        &C::peer_hit_tokens, &C::store_hit_tokens, &C::handed_off_tokens, &C::drafted_tokens,
        &C::accepted_tokens, &C::preemptions, &C::resumed_tokens, &C::recomputed_tokens,
        &C::hits_cut_short, &C::tokens_cut_short}) {
    this->*field += other.*field;
  }
  return *this;
}

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(WithinStatePool(options)),
      num_slots_(std::min(options_.max_sequences, options.max_batched_tokens)),
      cache_(options.pools, options.use_store, options.epoch),
      share_(num_slots_),
      adapters_(options.adapter_slots) {
  for (int slot = num_slots_ - 1; slot >= 0; --slot) free_slots_.push_back(slot);
}

absl::StatusOr<int> Scheduler::MaxLength(const SequenceSpec& spec) const {
  if (spec.adapter != nullptr && options_.adapter_slots == 0) {
    return Invalid("the ranks have no room for adapters; start the server with --enable-lora");
  }
  const int64_t pool_tokens = cache_.MaxSequenceTokens();
  const int length = spec.length();
  // A sequence's final token is never computed, so it needs no page.
  const int max_length = spec.max_length.value_or(
      static_cast<int>(std::clamp<int64_t>(pool_tokens + 1, length + 1, options_.max_model_len)));
  if (max_length - 1 > pool_tokens) {
    // Clients recognise this error by the phrases that it shares with the API's ContextError.
    return Invalid("the prompt is too long for the KV pool: it has ", spec.prompt_length(),
                   " tokens and the output may take ", max_length - spec.prompt_length(),
                   ", but this model's maximum context length is ", pool_tokens + 1,
                   " tokens here, since more do not fit the KV pool; shorten the prompt, lower "
                   "`max_tokens`, or raise --kv-cache-memory-bytes");
  }
  return max_length;
}

absl::Status Scheduler::Add(SequenceSpec spec) {
  ASSIGN_OR_RETURN(const int max_length, MaxLength(spec));
  const SequenceId id = spec.id;
  const auto leader = spec.fork_of ? sequences_.find(*spec.fork_of) : sequences_.end();
  const bool waits_for_leader =
      leader != sequences_.end() && leader->second.length() == leader->second.spec.prompt_length();
  if (waits_for_leader) leader->second.forks.push_back(id);
  share_.Open(spec);
  adapters_.Open(spec);
  sequences_.try_emplace(id, std::move(spec), max_length, options_.pools.size());
  if (!waits_for_leader) Enqueue({id});
  return absl::OkStatus();
}

void Scheduler::Cancel(SequenceId id) {
  const auto it = sequences_.find(id);
  if (it == sequences_.end()) return;
  Sequence& sequence = it->second;
  Enqueue(sequence.forks);
  if (sequence.running) StopRunning(sequence);
  share_.Dequeue(sequence.spec);
  share_.Close(sequence.spec);
  adapters_.Close(sequence.spec);
  sequences_.erase(it);
}

SequenceSpec Scheduler::Withdraw(SequenceId id) {
  const Sequence& sequence = sequences_.at(id);
  SequenceSpec spec = sequence.spec;
  spec.resumed |= sequence.cached_tokens.has_value();
  Cancel(id);
  return spec;
}

void Scheduler::OfferToPeers(SequenceId id) {
  Sequence& sequence = sequences_.at(id);
  if (sequence.running) cache_.SaveReusedBlocks(sequence.cache, /*hands_off=*/true);
}

// Returns the sequence of a row in flight, or null if the row has been dropped: the sequence has
// ended, been preempted, or had a late mask since the step was planned.
Scheduler::Sequence* Scheduler::SequenceOf(const Step& step, const PlannedRow& row) {
  const auto it = sequences_.find(row.id);
  if (it == sequences_.end()) return nullptr;
  const std::optional<RunningState>& running = it->second.running;
  return running && running->first_step <= step.number ? &it->second : nullptr;
}

// Checks that `result` is one that the plan of the oldest step in flight could have.
absl::Status Scheduler::CheckResult(const rank::StepResult& result) {
  if (in_flight_.empty() || result.step() != in_flight_.front().number ||
      result.rows_size() != in_flight_.front().rows.size()) {
    return absl::InternalError(absl::StrCat("the result of step ", result.step(), " fits no plan"));
  }
  for (int i = 0; i < result.rows_size(); ++i) {
    const PlannedRow& planned = in_flight_.front().rows[i];
    const rank::RowResult& row = result.rows(i);
    const int max_tokens = planned.samples ? planned.drafts + 1 : 0;
    const Sequence* sequence = SequenceOf(in_flight_.front(), planned);
    const bool lacks_output =
        planned.samples && sequence != nullptr && !row.failed() &&
        (sequence->spec.is_pooled() ? row.pooled().empty() : row.tokens().empty());
    if (row.tokens_size() > max_tokens || lacks_output ||
        row.prompt_logprobs_size() > planned.tokens) {
      return absl::InternalError(absl::StrCat("row ", i, " of step ", result.step(), " has ",
                                              row.tokens_size(), " tokens"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<SequenceOutput>> Scheduler::Commit(rank::StepResult result) {
  RETURN_IF_ERROR(CheckResult(result));
  const Step step = std::move(in_flight_.front());
  in_flight_.pop_front();
  const PinnedPages released_on_return = cache_.EndStep();

  std::vector<SequenceOutput> outputs;
  outputs.reserve(step.rows.size());
  for (int i = 0; i < result.rows_size(); ++i) {
    const PlannedRow& planned = step.rows[i];
    Sequence* const owner = SequenceOf(step, planned);
    if (owner == nullptr) continue;
    Sequence& sequence = *owner;
    RunningState& running = *sequence.running;
    rank::RowResult& row = *result.mutable_rows(i);
    running.tokens_in_flight -= planned.tokens + planned.drafts;
    CollectPromptLogprobs(sequence, row);
    if (row.failed()) {
      outputs.push_back({.id = planned.id, .finish = Finish::kFailed});
      Cancel(planned.id);
      continue;
    }
    if (!planned.samples) {
      running.computed += planned.tokens;
    } else if (sequence.spec.is_pooled()) {
      outputs.push_back(AcceptPooled(sequence, row));
      running.computed = sequence.length();
    } else {
      --running.sampling_rows_in_flight;
      outputs.push_back(AcceptTokens(sequence, row));
      running.computed = sequence.length() - 1;
    }
    Enqueue(cache_.Publish(sequence.cache, running.computed));
    if (planned.samples && outputs.back().finish != Finish::kNone) Cancel(planned.id);
  }
  return outputs;
}

void Scheduler::CollectPromptLogprobs(Sequence& sequence, const rank::RowResult& result) {
  if (result.prompt_logprobs().empty()) return;
  const SequenceSpec& spec = sequence.spec;
  sequence.prompt_logprobs.Reserve(spec.prompt_length() - 1, spec.sampling.prompt_logprobs());
  for (const rank::Logprobs& logprobs : result.prompt_logprobs()) {
    sequence.prompt_logprobs.Append(logprobs);
  }
}

SequenceOutput Scheduler::BeginOutput(Sequence& sequence) {
  return {
      .id = sequence.spec.id,
      .prompt_logprobs = std::exchange(sequence.prompt_logprobs, {}),
      .cached_tokens = sequence.cached_tokens.value_or(0),
      .inexact_tokens = std::min(sequence.cache.inexact_tokens(), sequence.spec.prompt_length())};
}

SequenceOutput Scheduler::AcceptPooled(Sequence& sequence, const rank::RowResult& result) {
  SequenceOutput output = BeginOutput(sequence);
  output.pooled.assign(result.pooled().begin(), result.pooled().end());
  output.finish = Finish::kStop;
  return output;
}

// Appends a row's tokens to the sequence, up to and including the first that ends it, and lets its
// forks start.
SequenceOutput Scheduler::AcceptTokens(Sequence& sequence, rank::RowResult& result) {
  SequenceOutput output = BeginOutput(sequence);
  sequence.spec.on_phase(Phase::kDecode);
  // The prompt's logprobs go out once, even if the sequence is preempted or resumed later.
  sequence.spec.sampling.clear_prompt_logprobs();
  sequence.mask_pace.OnToken();
  for (int i = 0; i < result.tokens_size() && output.finish == Finish::kNone; ++i) {
    const TokenId token = result.tokens(i);
    sequence.spec.tokens.Append(token);
    output.tokens.push_back(token);
    if (i < result.logprobs_size()) {
      output.logprobs.push_back(std::move(*result.mutable_logprobs(i)));
    }
    if (sequence.spec.StopsAt(token)) {
      output.finish = Finish::kStop;
    } else if (sequence.length() == sequence.max_length) {
      output.finish = Finish::kLength;
    }
  }
  if (!sequence.spec.is_stand_in) counters_.generated_tokens += std::ssize(output.tokens);
  counters_.drafted_tokens += result.drafted();
  counters_.accepted_tokens += result.tokens_size() - 1;
  Enqueue(sequence.forks);
  sequence.forks.clear();
  return output;
}

void Scheduler::CommitRestore(const rank::Restored& restored, bool ranks_agree) {
  std::vector<SequenceId> woken;
  const std::optional<RestoreOutcome> outcome = cache_.EndRestore(restored, ranks_agree, woken);
  if (!outcome) return;
  if (const auto it = sequences_.find(outcome->sequence); it != sequences_.end()) {
    it->second.cache.RecordRestore(*outcome);
    woken.push_back(outcome->sequence);
  }
  Enqueue(woken);
}

std::vector<SequenceId> Scheduler::CommitAdapter(int slot, bool loaded) {
  std::vector<SequenceId> users = adapters_.EndLoad(slot, loaded);
  if (!loaded) return users;
  OnAdapterReady(users);
  return {};
}

void Scheduler::OnAdapterReady(const std::vector<SequenceId>& users) {
  for (const SequenceId id : users) {
    if (sequences_.at(id).awaits_adapter) Enqueue({id});
  }
}

// Puts those of the sequences that are still open into the queue for admission, now or once the
// ranks have their adapters.
void Scheduler::Enqueue(const std::vector<SequenceId>& ids) {
  for (const SequenceId id : ids) {
    const auto it = sequences_.find(id);
    if (it == sequences_.end()) continue;
    Sequence& sequence = it->second;
    const SequenceSpec& spec = sequence.spec;
    spec.on_phase(Phase::kQueued);
    sequence.awaits_adapter = spec.adapter != nullptr && !adapters_.ReadySlotOf(spec);
    if (sequence.awaits_adapter) continue;
    share_.Enqueue(spec, std::max(spec.length() - cache_.CachedTokens(spec), 1));
  }
}

// Takes back a running sequence's slot and pages. The slot can be used again at once, since workers
// execute plans in order.
void Scheduler::StopRunning(Sequence& sequence) {
  Enqueue(cache_.Release(sequence.cache));
  free_slots_.push_back(sequence.running->slot);
  sequence.running.reset();
  running_.erase(sequence.order());
  share_.Stop(sequence.spec);
}

std::vector<SequenceId> Scheduler::SequencesInFlight() const {
  std::vector<SequenceId> ids;
  for (const auto& [order, sequence] : running_) {
    if (sequence->running->tokens_in_flight > 0) ids.push_back(sequence->spec.id);
  }
  return ids;
}

std::optional<SequenceId> Scheduler::LastBlockedWaiter() const {
  return queue_is_blocked_ ? share_.LastWaiting() : std::nullopt;
}

bool Scheduler::idle() const {
  return sequences_.empty() && in_flight_.empty() && cache_.num_restores() == 0 &&
         !cache_.saves_pin_pages() && !adapters_.loading();
}

absl::Status Scheduler::Audit() const {
  std::vector<const SequenceCache*> running;
  running.reserve(running_.size());
  for (const auto& [order, sequence] : running_) running.push_back(&sequence->cache);
  return cache_.Audit(running);
}

}  // namespace shardwell
