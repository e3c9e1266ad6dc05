// How sequences enter and leave, and how results are applied. Planning is in schedule.cc,
// search.cc and admit.cc.
#include "coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <iterator>

#include "base/status.h"

namespace shardwell {

SchedulerCounters& SchedulerCounters::operator+=(const SchedulerCounters& other) {
  using C = SchedulerCounters;
  for (const auto field :
       {&C::prompt_tokens, &C::generated_tokens, &C::radix_hit_tokens, &C::host_hit_tokens,
        &C::store_hit_tokens, &C::drafted_tokens, &C::accepted_tokens, &C::preemptions,
        &C::resumed_tokens, &C::recomputed_tokens}) {
    this->*field += other.*field;
  }
  return *this;
}

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options), allocator_(options.pages) {
  for (int slot = options.max_sequences - 1; slot >= 0; --slot) free_slots_.push_back(slot);
}

absl::StatusOr<int> Scheduler::MaxLength(const SequenceSpec& spec) const {
  // The last token needs no page.
  const bool has_window = options_.window_pages >= windows_.Span();
  const int64_t pool_tokens =
      int64_t{kPageTokens} *
      (has_window ? options_.pages : std::min(options_.pages, options_.window_pages));
  const int length = static_cast<int>(spec.tokens.size());
  const int max_length = spec.max_length.value_or(
      static_cast<int>(std::clamp<int64_t>(pool_tokens + 1, length + 1, options_.max_model_len)));
  if (max_length - 1 > pool_tokens) {
    return Invalid("the prompt (", spec.prompt_length, " tokens) and output (",
                   max_length - spec.prompt_length, ") do not fit the KV pool, which holds ",
                   pool_tokens, " tokens; shorten them, or raise --kv-cache-memory-bytes");
  }
  return max_length;
}

absl::Status Scheduler::Add(SequenceSpec spec) {
  ASSIGN_OR_RETURN(const int max_length, MaxLength(spec));
  const auto leader = spec.fork_of ? sequences_.find(*spec.fork_of) : sequences_.end();
  const bool waits =
      leader != sequences_.end() && leader->second.length() == leader->second.spec.prompt_length;
  if (waits) leader->second.forks.push_back(spec.id);
  Sequence& sequence = sequences_[spec.id];
  sequence.spec = std::move(spec);
  sequence.max_length = max_length;
  if (!waits) waiting_.emplace(sequence.order(), &sequence);
  return absl::OkStatus();
}

void Scheduler::Cancel(SequenceId id) {
  const auto it = sequences_.find(id);
  if (it == sequences_.end()) return;
  Sequence& sequence = it->second;
  Wake(std::exchange(sequence.forks, {}));
  if (sequence.home) Evict(sequence);
  waiting_.erase(sequence.order());
  sequences_.erase(it);
}

SequenceSpec Scheduler::Withdraw(SequenceId id) {
  const Sequence& sequence = sequences_.at(id);
  SequenceSpec spec = sequence.spec;
  spec.resumed |= sequence.cached_tokens.has_value();
  Cancel(id);
  return spec;
}

absl::Status Scheduler::CheckResult(const rank::StepResult& result) const {
  if (in_flight_.empty() || result.step() != in_flight_.front().number ||
      result.rows_size() != in_flight_.front().rows.size()) {
    return absl::InternalError(absl::StrCat("the result of step ", result.step(), " fits no plan"));
  }
  for (int i = 0; i < result.rows_size(); ++i) {
    const PlannedRow& planned = in_flight_.front().rows[i];
    const rank::RowResult& row = result.rows(i);
    const bool may_be_empty = !planned.samples || row.failed() || !sequences_.contains(planned.id);
    if (row.tokens_size() > (planned.samples ? planned.drafts + 1 : 0) ||
        (row.tokens().empty() && !may_be_empty) || row.prompt_logprobs_size() > planned.tokens) {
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

  std::vector<SequenceOutput> outputs;
  outputs.reserve(step.rows.size());
  for (int i = 0; i < result.rows_size(); ++i) {
    const PlannedRow& planned = step.rows[i];
    const auto it = sequences_.find(planned.id);
    if (it == sequences_.end()) continue;
    Sequence& sequence = it->second;
    Residence& home = *sequence.home;
    rank::RowResult& row = *result.mutable_rows(i);
    home.reserved -= planned.tokens + planned.drafts;
    std::ranges::move(*row.mutable_prompt_logprobs(), std::back_inserter(sequence.prompt_logprobs));
    if (row.failed()) {
      outputs.push_back({.id = planned.id, .finish = Finish::kFailed});
      Cancel(planned.id);
      continue;
    }
    if (planned.samples) {
      --home.sampling_rows;
      outputs.push_back(Accept(sequence, row));
    }
    home.computed = planned.samples ? sequence.length() - 1 : home.computed + planned.tokens;
    Publish(sequence);
    if (planned.samples && outputs.back().finish != Finish::kNone) Cancel(planned.id);
  }
  return outputs;
}

absl::StatusOr<std::vector<MaskQuery>> Scheduler::QueryMasks(const rank::MaskRequest& request) {
  const std::vector<PlannedRow>& planned = in_flight_.front().rows;
  std::vector<MaskQuery> queries;
  int last = -1;
  for (const rank::MaskRequest::Row& row : request.rows()) {
    if (row.index() <= std::exchange(last, row.index()) || last >= planned.size() ||
        row.drafts_size() > planned[last].drafts) {
      return absl::InternalError("the request for token masks fits no plan");
    }
    MaskQuery& query = queries.emplace_back();
    query.drafts.assign(row.drafts().begin(), row.drafts().end());
    const auto it = sequences_.find(planned[last].id);
    if (it == sequences_.end()) continue;
    Sequence& sequence = it->second;
    const SequenceSpec& spec = sequence.spec;
    query.source = spec.masks;
    query.first = std::exchange(sequence.queried_tokens, sequence.length() - spec.prompt_length);
    query.output.assign(spec.tokens.begin() + spec.prompt_length + query.first, spec.tokens.end());
  }
  return queries;
}

// Takes the row's tokens, up to the first that ends the sequence.
SequenceOutput Scheduler::Accept(Sequence& sequence, rank::RowResult& result) {
  SequenceOutput output{
      .id = sequence.spec.id,
      .prompt_logprobs = std::exchange(sequence.prompt_logprobs, {}),
      .cached_tokens = sequence.cached_tokens.value_or(0),
      .inexact_tokens = std::min(sequence.inexact_tokens, sequence.spec.prompt_length)};
  sequence.spec.sampling.clear_prompt_logprobs();
  const auto& stops = sequence.spec.sampling.stop_tokens();
  for (int i = 0; i < result.tokens_size() && output.finish == Finish::kNone; ++i) {
    const TokenId token = result.tokens(i);
    sequence.spec.tokens.push_back(token);
    output.tokens.push_back(token);
    if (i < result.logprobs_size())
      output.logprobs.push_back(std::move(*result.mutable_logprobs(i)));
    if (std::ranges::find(stops, token) != stops.end()) {
      output.finish = Finish::kStop;
    } else if (sequence.length() == sequence.max_length) {
      output.finish = Finish::kLength;
    }
  }
  counters_.generated_tokens += std::ssize(output.tokens);
  counters_.drafted_tokens += result.drafted();
  counters_.accepted_tokens += result.tokens_size() - 1;
  Wake(std::exchange(sequence.forks, {}));
  return output;
}

// Whoever publishes a block's last page saves the block. A page that someone else published first
// is exchanged for theirs, so every sequence's pages are one path in the tree.
void Scheduler::Publish(Sequence& sequence) {
  Residence& home = *sequence.home;
  for (size_t& p = home.published; p < home.computed / kPageTokens; ++p) {
    const auto save_if_last = [&](const PageLease& page, bool window) {
      if (!options_.use_store || (p + 1) % kPagesPerBlock != 0) return;
      rank::Block block = sequence.keys.Describe(sequence.spec, p / kPagesPerBlock);
      const size_t whole = sequence.spec.tokens.size() / kBlockTokens * kPagesPerBlock;
      block.set_passed(window && p < windows_.FirstPageAfterHit(whole, sequence.length()));
      store_.QueueSave(std::move(block), {&page + 1 - kPagesPerBlock, kPagesPerBlock}, window);
    };
    home.pages[p].set_inexact(home.inexact);
    if (windows_.used()) home.window.at(p).set_inexact(home.inexact);
    if (auto twin = cache_.Publish(sequence.spec.salt, sequence.spec.tokens, home.pages, p)) {
      if (twin->inexact() && !std::exchange(home.inexact, true)) {
        sequence.inexact_tokens = std::max(sequence.inexact_tokens, kPageTokens);
      }
      Retire(std::exchange(home.pages[p], *std::move(twin)));
      home.pages_sent = std::min(home.pages_sent, p);
    } else {
      save_if_last(home.pages[p], false);
    }
    if (windows_.used() && windows_.Publish(home.pages[p].group(), home.window.at(p).group())) {
      save_if_last(home.window.at(p), true);
    }
    if (const size_t block = p / kPagesPerBlock;
        (p + 1) % kPagesPerBlock == 0 && block < home.claimed_blocks) {
      Wake(computing_.Release(sequence.keys.Key(sequence.spec, block), sequence.order()));
    }
  }
  // The steps in flight start at `computed`, so they read none of these.
  windows_.Trim(home.window, home.computed);
}

void Scheduler::CommitRestore(const rank::Restored& restored) {
  const auto ended = store_.EndRestore(restored);
  if (!ended) return;
  Wake(ended->followers);
  const auto it = sequences_.find(ended->sequence);
  if (it == sequences_.end()) return;
  Sequence& sequence = it->second;
  if (ended->tokens > sequence.restored_tokens) {
    sequence.restored_tokens = ended->tokens;
    sequence.host_tokens = ended->host_tokens;
  }
  if (ended->missing_window_block) sequence.search.window_end = *ended->missing_window_block;
  waiting_.emplace(sequence.order(), &sequence);
}

void Scheduler::Wake(const std::vector<SequenceId>& ids) {
  for (const SequenceId id : ids) {
    if (const auto it = sequences_.find(id); it != sequences_.end()) {
      waiting_.emplace(it->second.order(), &it->second);
    }
  }
}

// The slot can be used again at once, since workers take plans in order.
void Scheduler::Evict(Sequence& sequence) {
  for (size_t block = sequence.home->published / kPagesPerBlock;
       block < sequence.home->claimed_blocks; ++block) {
    Wake(computing_.Release(sequence.keys.Key(sequence.spec, block), sequence.order()));
  }
  free_slots_.push_back(sequence.home->slot);
  if (!in_flight_.empty()) {
    for (PageLease& lease : sequence.home->pages) Retire(std::move(lease));
    for (PageLease& lease : sequence.home->window.pages) Retire(std::move(lease));
  }
  sequence.home.reset();
  running_.erase(sequence.order());
}

// Ends a lease once the steps now in flight have ended.
void Scheduler::Retire(PageLease lease) {
  if (!in_flight_.empty()) in_flight_.back().pinned.push_back(std::move(lease));
}

int Scheduler::CachedTokens(const SequenceSpec& spec) const {
  return static_cast<int>(cache_.MatchLength(spec.salt, spec.tokens)) * kPageTokens;
}

std::vector<SequenceId> Scheduler::InFlight() const {
  std::vector<SequenceId> ids;
  for (const auto& [order, sequence] : running_) {
    if (sequence->home->reserved > 0) ids.push_back(sequence->spec.id);
  }
  return ids;
}

std::optional<SequenceId> Scheduler::LastKeptOut() const {
  if (!full_ || waiting_.empty()) return std::nullopt;
  return waiting_.rbegin()->second->spec.id;
}

bool Scheduler::idle() const {
  return sequences_.empty() && in_flight_.empty() && store_.restores() == 0 &&
         !store_.saves_pin_pages();
}

std::optional<PageCounts> Scheduler::window_pages() const {
  return windows_.used() ? std::optional(windows_.allocator().counts()) : std::nullopt;
}

absl::Status Scheduler::Audit() const {
  if (running_.empty() && !computing_.empty()) return absl::InternalError("a claim has no owner");
  RETURN_IF_ERROR(AuditPool(allocator_, cache_.size()));
  return Annotate(AuditPool(windows_.allocator(), windows_.size()), "the window pool");
}

absl::Status Scheduler::AuditPool(const PageAllocator& allocator, size_t published) const {
  std::vector<int> leases(allocator.total());
  const auto count = [&](const PageTable& table) {
    for (const PageLease& lease : table) {
      if (lease.IsFrom(allocator)) ++leases[lease.group().index()];
    }
  };
  for (const auto& [order, sequence] : running_) {
    count(sequence->home->pages);
    count(sequence->home->window.pages);
  }
  for (const Step& step : in_flight_) count(step.pinned);
  store_.ForEachTable(count);

  int held = 0;
  for (uint32_t index = 0; index < leases.size(); ++index) {
    held += leases[index] > 0 ? 1 : 0;
    if (const int counted = allocator.leases(PageGroup(index)); counted != leases[index]) {
      return absl::InternalError(absl::StrCat("page ", index, " has ", counted, " leases but ",
                                              leases[index], " holders"));
    }
  }
  const PageCounts counts = allocator.counts();
  if (counts.held != held || counts.free + counts.cached + held != allocator.total() ||
      published < counts.cached || published > counts.cached + held) {
    return absl::InternalError(absl::StrCat(counts.free, " free, ", counts.cached, " cached and ",
                                            held, " held pages are not the pool of ",
                                            allocator.total()));
  }
  return absl::OkStatus();
}

}  // namespace shardwell
