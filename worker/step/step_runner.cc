#include "worker/step/step_runner.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

#include "base/mix.h"
#include "base/status.h"
#include "worker/speculation/verification.h"
#include "worker/step/pooling.h"
#include "worker/step/state_runs.h"

namespace shardwell {
namespace {

void WriteLogprobs(const Sample& sample, rank::Logprobs& out) {
  out.set_chosen(sample.logprob);
  for (const auto [token, value] : sample.top) {
    out.add_top_tokens(token);
    out.add_top_values(value);
  }
}

// Returns a digest of the tokens of all rows, by which the coordinator sees that the ranks agree.
uint64_t DigestOfTokens(const rank::StepResult& result) {
  uint64_t digest = 0;
  for (const rank::RowResult& row : result.rows()) {
    digest = std::accumulate(row.tokens().begin(), row.tokens().end(),
                             Mix(digest, row.tokens_size() + row.pooled_size()), Mix);
  }
  return digest;
}

}  // namespace

StepRunner::StepRunner(Options options, StepContext& context)
    : options_(std::move(options)),
      context_(context),
      drafter_(options_.drafter.get()),
      draft_cost_(drafter_ != nullptr ? drafter_->cost() : Cost()),
      policy_({.token = context.decoder.cost(),
               .draft = draft_cost_,
               .routing = context.decoder.config().routing,
               .balanced_rows = context.backend.traits().balanced_rows}),
      slots_(context.limits.sequences) {}

absl::StatusOr<std::unique_ptr<StepRunner>> StepRunner::Create(Options options,
                                                               StepContext& context) {
  std::unique_ptr<StepRunner> runner(new StepRunner(std::move(options), context));
  const int pools = context.cache.paged_pool_count();
  RETURN_IF_ERROR(context.bindings.causal.Allocate(context.backend, context.limits, pools));
  if (runner->drafter_ != nullptr) {
    RETURN_IF_ERROR(context.bindings.decode_mtp.Allocate(context.backend, context.limits, pools));
  }
  ASSIGN_OR_RETURN(runner->logit_tokens_,
                   context.backend.Allocate(sizeof(int32_t) * context.limits.tokens));
  return runner;
}

absl::Status StepRunner::LoadAdapter(int slot, std::string_view packed) {
  AdapterSlots* adapters = context_.decoder.adapters();
  if (adapters == nullptr) return Invalid("the rank has no adapter slots");
  return adapters->Load(slot, packed);
}

void StepRunner::Reset() {
  std::ranges::fill(slots_, Slot());
  context_.bindings.Reset();
  context_.graphs.Clear();
}

absl::StatusOr<size_t> StepRunner::CaptureGraphs(Collective& collective) {
  // Each graph lengthens every failover. Steps that hold a prompt are few, and beyond this size the
  // GPU takes longer over them than the host takes to launch them.
  constexpr int kMaxMixedTokens = 64;
  GpuKvCacheSet& bindings = context_.bindings;
  const int sequences = context_.limits.sequences;
  RETURN_IF_ERROR(
      CaptureModel(bindings.causal, /*one_token_per_sequence=*/true, sequences, collective));
  if (context_.limits.tokens == 1) return context_.graphs.size();
  RETURN_IF_ERROR(
      CaptureModel(bindings.causal, /*one_token_per_sequence=*/false, kMaxMixedTokens, collective));
  if (drafter_ != nullptr) {
    RETURN_IF_ERROR(CaptureModel(bindings.decode_mtp, /*one_token_per_sequence=*/false,
                                 sequences * (1 + options_.max_drafts), collective));
    RETURN_IF_ERROR(drafter_->CaptureGraphs(collective));
  }
  return context_.graphs.size();
}

absl::Status StepRunner::CaptureModel(GpuKvBinding& binding, bool one_token_per_sequence,
                                      int max_tokens, Collective& collective) {
  Decoder& decoder = context_.decoder;
  const auto capture = [&](int32_t adapter_slot) {
    context_.BindPlaceholder(binding, /*positions=*/{0, one_token_per_sequence ? 1 : 2},
                             adapter_slot);
    decoder.Plan(binding.runs(), /*states=*/{}, binding.token_adapters());
    return context_.Capture(binding, max_tokens, collective,
                            [&decoder](const Pass& pass) { return decoder.Forward(pass); });
  };
  RETURN_IF_ERROR(capture(kNoAdapter));
  return decoder.adapters() != nullptr ? capture(/*adapter_slot=*/0) : absl::OkStatus();
}

absl::StatusOr<rank::StepResult> StepRunner::Run(const rank::StepPlan& plan, Collective& collective,
                                                 MaskMailbox* mailbox) {
  rank::StepResult result;
  result.set_epoch(plan.epoch());
  result.set_step(plan.step());
  for (const rank::PageCopy& copy : plan.copies()) {
    context_.cache.CopyPage(static_cast<int>(copy.pool()), copy.from(), copy.to());
  }
  ASSIGN_OR_RETURN(std::vector<Item> items, MakeItems(plan, result));
  if (absl::Status status = Compute(plan, items, collective, mailbox); !status.ok()) {
    // The bindings may have advanced, although the slots have not.
    context_.bindings.Reset();
    return status;
  }
  RETURN_IF_ERROR(context_.backend.Await());
  result.set_digest(DigestOfTokens(result));
  return result;
}

absl::Status StepRunner::CheckNewSequence(const Slot& slot, const rank::SlotInit& init) const {
  const AdapterSlots* adapters = context_.decoder.adapters();
  if (init.has_adapter_slot() && (adapters == nullptr || !adapters->Holds(slot.adapter_slot))) {
    return Invalid("the coordinator sent a row whose adapter slot ", slot.adapter_slot,
                   " is empty");
  }
  if (!slot.pools()) return absl::OkStatus();
  const Range pooled = slot.pooled_positions();
  if (context_.decoder.pooler() != nullptr && pooled.size() > 0 && slot.computed <= pooled.begin) {
    return absl::OkStatus();
  }
  return Invalid("the coordinator sent a row that this rank cannot pool");
}

Slot& StepRunner::UpdateSlot(const rank::Row& row) {
  Slot& slot = slots_[row.slot()];
  if (row.has_init()) {
    slot = Slot(row.init());
    slot.index = row.slot();
    slot.id = ++last_slot_id_;
    if (drafter_ != nullptr) drafter_->StartSequence(slot);
  }
  slot.pages.resize(context_.cache.paged_pool_count());
  for (int pool = 0; pool < row.page_tables_size(); ++pool) {
    const rank::PageTableUpdate& update = row.page_tables(pool);
    std::vector<uint32_t>& table = slot.pages[pool];
    table.resize(update.first_page());
    table.insert(table.end(), update.pages().begin(), update.pages().end());
  }
  return slot;
}

absl::StatusOr<std::vector<StepRunner::Item>> StepRunner::MakeItems(const rank::StepPlan& plan,
                                                                    rank::StepResult& result) {
  std::vector<Item> items;
  for (const rank::Row& row : plan.rows()) {
    Slot& slot = UpdateSlot(row);
    if (row.has_init()) RETURN_IF_ERROR(CheckNewSequence(slot, row.init()));
    Item item{.slot = &slot,
              .row = &row,
              .result = result.add_rows(),
              .plan_index = result.rows_size() - 1,
              .known = std::min(row.tokens(), slot.length() - slot.computed)};
    // The plan was made before the last step's result was known, and that may have ended the
    // sequence.
    if (item.known == 0 || (slot.room() == 0 && !slot.pools())) continue;
    item.samples = slot.computed + item.known == slot.length();
    if (drafter_ != nullptr) {
      item.repeated = drafter_->TokensToRepeat(slot);
      if (item.samples && drafter_->CanDraft(slot)) {
        item.max_drafts = std::min(row.max_drafts(), slot.room() - 1);
      }
    }
    const size_t pages = CeilDiv(slot.computed + item.known + item.max_drafts, kPageTokens);
    for (const std::vector<uint32_t>& table : slot.pages) {
      if (table.size() < pages) return Invalid("the coordinator sent a row with too few pages");
    }
    items.push_back(std::move(item));
  }
  return items;
}

absl::Status StepRunner::Compute(const rank::StepPlan& plan, std::span<Item> items,
                                 Collective& collective, MaskMailbox* mailbox) {
  if (items.empty()) return absl::OkStatus();
  if (context_.decoder.pooler() != nullptr) return ComputeAndPool(items, collective);
  RETURN_IF_ERROR(Draft(items, collective));

  // The masks depend on the drafts. The coordinator makes them while the forward pass runs.
  rank::MaskRequest request;
  request.set_epoch(plan.epoch());
  request.set_step(plan.step());
  for (const Item& item : items) {
    if (!item.needs_masks()) continue;
    rank::MaskRequest::Row& row = *request.add_rows();
    row.set_index(item.plan_index);
    row.mutable_drafts()->Assign(item.drafts.begin(), item.drafts.end());
  }
  if (!request.rows().empty()) mailbox->Ask(request);
  RETURN_IF_ERROR(Forward(items, collective));
  rank::Masks masks;
  if (!request.rows().empty()) {
    ASSIGN_OR_RETURN(masks, mailbox->Await(request, options_.sampled_vocab));
  }

  RETURN_IF_ERROR(SampleItems(items, masks, collective));
  Accept(items);
  if (drafter_ == nullptr) return absl::OkStatus();
  if (context_.cache.has_states()) AdvanceStatesPastDrafts(items);
  std::vector<SequenceRows> accepted;
  for (const Item& item : items) {
    accepted.push_back(
        {item.slot,
         {item.first_row, item.first_known_row() + item.known + item.accepted_drafts()}});
  }
  drafter_->AfterVerification(accepted);
  if (std::ranges::any_of(items, [](const Item& item) { return !item.drafts.empty(); })) {
    context_.bindings.ResetDecodeAfterMtp();
  }
  return absl::OkStatus();
}

absl::Status StepRunner::ComputeAndPool(std::span<Item> items, Collective& collective) {
  RETURN_IF_ERROR(Forward(items, collective));
  std::vector<PooledRun> runs;
  for (const Item& item : items) {
    const int first = item.first_known_row();
    runs.push_back({item.slot, {first, first + item.known}, item.result});
  }
  return PoolRuns(runs, context_.decoder);
}

absl::Status StepRunner::Draft(std::span<Item> items, Collective& collective) {
  if (std::ranges::all_of(items, [](const Item& item) { return item.max_drafts == 0; })) {
    return absl::OkStatus();
  }
  if (draft_cost_.weights > 0) {
    ApplyDraftPolicy(items);
    return CallDrafter(items, collective);
  }
  // Free drafts are made first, so that the policy chooses among those that exist.
  RETURN_IF_ERROR(CallDrafter(items, collective));
  for (Item& item : items) item.max_drafts = static_cast<int>(item.drafts.size());
  ApplyDraftPolicy(items);
  for (Item& item : items) {
    if (item.max_drafts == 0 && !item.drafts.empty()) item.unused_draft = item.drafts[0];
    item.drafts.resize(item.max_drafts);
  }
  return absl::OkStatus();
}

absl::Status StepRunner::CallDrafter(std::span<Item> items, Collective& collective) const {
  std::vector<DraftRequest> requests;
  for (const Item& item : items) {
    if (item.max_drafts > 0) requests.push_back({item.slot, item.max_drafts});
  }
  RETURN_IF_ERROR(drafter_->Draft(requests, collective));
  auto request = requests.begin();
  for (Item& item : items) {
    if (item.max_drafts == 0) continue;
    item.drafts = std::move(request->drafts);
    ++request;
  }
  return absl::OkStatus();
}

void StepRunner::ApplyDraftPolicy(std::span<Item> items) const {
  if (!options_.adaptive) return;
  std::vector<DraftOffer> offers;
  for (const Item& item : items) {
    offers.push_back({item.slot->computed, item.known, item.max_drafts, &item.slot->acceptance});
  }
  const std::vector<int> lengths = policy_.Choose(offers);
  for (size_t i = 0; i < items.size(); ++i) items[i].max_drafts = lengths[i];
}

absl::Status StepRunner::Forward(std::span<Item> items, Collective& collective) {
  std::vector<BoundSequence> sequences;
  std::vector<SequenceRows> sequence_rows;
  std::vector<StateRun> states;
  std::deque<std::vector<TokenId>> inputs;  // The sequences point into this.
  int rows = 0;
  bool any_drafts = false;
  bool all_decode = true;
  for (Item& item : items) {
    const Slot& slot = *item.slot;
    const int past_length = slot.computed - item.repeated;
    const auto known = slot.tokens().subspan(past_length, item.repeated + item.known);
    std::vector<TokenId>& input = inputs.emplace_back(known.begin(), known.end());
    input.insert(input.end(), item.drafts.begin(), item.drafts.end());
    const auto count = static_cast<int>(input.size());
    sequences.push_back(
        {slot.pages, past_length, input, item.repeated, slot.id, slot.adapter_slot});
    sequence_rows.push_back({&slot, {rows, rows + count}});
    ClearMissingKvFlags(slot, {slot.computed, past_length + count});
    if (context_.cache.has_states()) {
      states.push_back(MakeStateRun({.page = slot.state_page,
                                     .positions = {slot.computed, slot.computed + item.known},
                                     .first_row = rows,
                                     .repeats_token = item.repeated > 0,
                                     .drafts = static_cast<int>(item.drafts.size())},
                                    *item.row));
    }
    item.first_row = rows;
    rows += count;
    any_drafts |= !item.drafts.empty();
    all_decode &= known.size() == 1;
  }
  GpuKvCacheSet& bindings = context_.bindings;
  GpuKvBinding& binding = any_drafts && all_decode ? bindings.decode_mtp : bindings.causal;
  binding.Bind(sequences);
  context_.decoder.Plan(binding.runs(), states, binding.token_adapters());
  if (drafter_ != nullptr) drafter_->BeforeForward(sequence_rows);
  return context_.Run(binding, collective,
                      [this](const Pass& pass) { return context_.decoder.Forward(pass); });
}

void StepRunner::ClearMissingKvFlags(const Slot& slot, Range positions) {
  const Range pages{CeilDiv(positions.begin, kPageTokens), CeilDiv(positions.end, kPageTokens)};
  for (int pool = 0; pool < slot.pages.size(); ++pool) {
    for (int i = pages.begin; i < pages.end; ++i) {
      context_.cache.set_draft_kv_missing(pool, slot.pages[pool][i], false);
    }
  }
}

absl::Status StepRunner::SampleItems(std::span<Item> items, const rank::Masks& masks,
                                     Collective& collective) {
  // These three lists have an entry for each token of the batch whose logits are wanted.
  std::vector<int32_t> tokens;
  std::vector<SampleRow> rows;
  std::vector<std::vector<Sample>*> destinations;
  std::deque<std::vector<TokenCount>> counts;
  auto next_mask = masks.mask_indexes().begin();
  for (Item& item : items) {
    const Slot& slot = *item.slot;
    const int first = item.first_known_row();
    for (int i = 0; i < item.known && slot.ScoresPromptAt(slot.computed + i); ++i) {
      tokens.push_back(first + i);
      rows.push_back(slot.PromptRow(slot.computed + i, options_.sampled_vocab));
      destinations.push_back(&item.prompt_scores);
    }
    for (int i = 0; item.samples && i <= item.drafts.size(); ++i) {
      tokens.push_back(first + item.known - 1 + i);
      rows.push_back(slot.NextRow(std::span(item.drafts).first(i), options_.sampled_vocab,
                                  counts.emplace_back()));
      rows.back().processed_logprobs = options_.processed_logprobs;
      if (item.needs_masks()) rows.back().allowed = masks.masks(static_cast<int>(*next_mask++));
      destinations.push_back(&item.next);
    }
  }

  auto* device_tokens = static_cast<int32_t*>(logit_tokens_.get());
  context_.backend.Upload(tokens.data(), device_tokens, tokens.size() * sizeof(int32_t));
  std::vector<Sample> samples(rows.size());
  const size_t max_rows = context_.decoder.max_logit_rows();
  for (size_t at = 0; at < rows.size(); at += max_rows) {
    const size_t count = std::min(max_rows, rows.size() - at);
    RETURN_IF_ERROR(context_.decoder.SampleRows(device_tokens + at,
                                                std::span(rows).subspan(at, count),
                                                std::span(samples).subspan(at, count), collective));
  }
  for (size_t i = 0; i < samples.size(); ++i) destinations[i]->push_back(std::move(samples[i]));
  return absl::OkStatus();
}

// Rejected drafts need no rolling back: their KV lies past `computed`, and is overwritten, and no
// recurrent state has taken them.
void StepRunner::Accept(std::span<Item> items) {
  std::vector<Item*> sampled;
  std::vector<DraftedBlock> blocks;
  std::deque<std::vector<TokenId>> samples;
  for (Item& item : items) {
    item.slot->computed += item.known;
    for (const Sample& score : item.prompt_scores) {
      WriteLogprobs(score, *item.result->add_prompt_logprobs());
      if (!score.token) item.result->set_failed(true);
    }
    // If sampling failed at a drafted position, the item stops before it. The next step then meets
    // the same failure without drafts, and reports it.
    std::vector<TokenId>& tokens = samples.emplace_back();
    for (const Sample& sample : item.next) {
      if (!sample.token) break;
      tokens.push_back(*sample.token);
    }
    if (item.samples && tokens.empty()) item.result->set_failed(true);
    if (tokens.empty()) continue;
    sampled.push_back(&item);
    blocks.push_back(
        {item.slot->tokens().last(1), std::span(item.drafts).first(tokens.size() - 1), tokens});
  }

  const SpeculativeVerification verified = VerifyDrafts(blocks);
  for (size_t i = 0; i < sampled.size(); ++i) {
    Item& item = *sampled[i];
    for (TokenId token : std::span(verified.updated_cache[i]).subspan(1)) {
      if (token != kPaddingToken) item.slot->Append(token);
    }
    item.slot->computed = item.slot->length() - 1;
    const std::vector<TokenId>& accepted = verified.accepted_tokens[i];
    item.result->mutable_tokens()->Assign(accepted.begin(), accepted.end());
    item.result->set_drafted(static_cast<int>(item.drafts.size()));
    if (item.unused_draft) {
      item.slot->acceptance.Record(1, item.unused_draft == accepted[0] ? 1 : 0);
    } else {
      item.slot->acceptance.Record(item.result->drafted(), item.result->tokens_size() - 1);
    }
    for (size_t t = 0; item.slot->reports_logprobs() && t < accepted.size(); ++t) {
      WriteLogprobs(item.next[t], *item.result->add_logprobs());
    }
  }
}

void StepRunner::AdvanceStatesPastDrafts(std::span<const Item> items) {
  std::vector<StateRun> runs;
  int first_draft = 0;
  for (const Item& item : items) {
    const Slot& slot = *item.slot;
    if (const int accepted = item.accepted_drafts(); accepted > 0) {
      runs.push_back(MakeStateRun(
          {slot.state_page, {slot.computed - accepted, slot.computed}, first_draft}, *item.row));
    }
    first_draft += static_cast<int>(item.drafts.size());
  }
  context_.decoder.AcceptDrafts(context_.cache, runs);
}

}  // namespace shardwell
