#include "worker/step/step_runner.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

#include "base/mix.h"
#include "base/status.h"
#include "worker/speculation/mtp_drafter.h"

namespace shardwell {
namespace {

void Report(const Sample& sample, rank::Logprobs& out) {
  out.set_chosen(sample.logprob);
  for (const auto [token, value] : sample.top) {
    out.add_top_tokens(token);
    out.add_top_values(value);
  }
}

}  // namespace

StepRunner::StepRunner(Options options, Backend& backend, Decoder& decoder, const KvPools& pools)
    : options_(std::move(options)),
      backend_(backend),
      decoder_(decoder),
      pools_(pools),
      policy_(decoder.config(), backend.traits().balanced_rows),
      graphs_(backend),
      slots_(options_.limits.sequences) {}

absl::StatusOr<std::unique_ptr<StepRunner>> StepRunner::Create(Options options, Backend& backend,
                                                               Decoder& decoder,
                                                               const KvPools& pools) {
  std::unique_ptr<StepRunner> runner(new StepRunner(std::move(options), backend, decoder, pools));
  const BatchLimits& limits = runner->options_.limits;
  const bool has_window = pools[LayerClass::kWindow] != nullptr;
  GpuKvCacheSet& bindings = runner->bindings_;
  RETURN_IF_ERROR(bindings.causal.Allocate(backend, limits, has_window));
  if (runner->options_.drafter || decoder.has_head()) {
    RETURN_IF_ERROR(bindings.decode_mtp.Allocate(backend, limits, has_window));
  }
  if (decoder.has_head()) RETURN_IF_ERROR(bindings.mtp.Allocate(backend, limits));
  ASSIGN_OR_RETURN(runner->logit_tokens_, backend.Allocate(sizeof(int32_t) * limits.tokens));
  return runner;
}

void StepRunner::Reset() {
  std::ranges::fill(slots_, Slot());
  bindings_.Reset();
  graphs_.Clear();
}

absl::Status StepRunner::CaptureGraphs(Collective& collective) {
  // Each graph lengthens every failover. Steps that hold a prompt are few, and beyond this size the
  // GPU takes longer over them than the host takes to launch them.
  constexpr int kMaxMixedTokens = 64;
  const int sequences = options_.limits.sequences;
  RETURN_IF_ERROR(CaptureBinding(bindings_.causal, /*single_tokens=*/true, sequences, collective));
  if (options_.limits.tokens == 1) return absl::OkStatus();
  RETURN_IF_ERROR(
      CaptureBinding(bindings_.causal, /*single_tokens=*/false, kMaxMixedTokens, collective));
  if (options_.drafter || decoder_.has_head()) {
    RETURN_IF_ERROR(CaptureBinding(bindings_.decode_mtp, /*single_tokens=*/false,
                                   sequences * (1 + options_.max_drafts), collective));
  }
  if (!decoder_.has_head()) return absl::OkStatus();
  return CaptureBinding(bindings_.mtp, /*single_tokens=*/true,
                        std::min(sequences, decoder_.logit_rows()), collective);
}

// The batch is the smallest of its kind, and its tokens count as stored, so it only reads a page.
absl::Status StepRunner::CaptureBinding(GpuKvBinding& binding, bool single_tokens, int tokens,
                                        Collective& collective) {
  const std::vector<uint32_t> pages(1);
  const std::vector<TokenId> ids(single_tokens ? 1 : 2);
  const int count = static_cast<int>(ids.size());
  const bool drafts = &binding == &bindings_.mtp;
  // A head has no row at position 0.
  binding.Bind({{{pages, drafts ? 1 : 0, ids, pages, count}}});
  const std::vector<Decoder::StateRow> states(decoder_.has_head() ? count : 0, Decoder::kNoState);
  if (drafts) {
    decoder_.PlanDraft(binding.runs(), states);
  } else {
    decoder_.Plan(binding.runs(), states);
  }
  const auto run = [&](const BatchView& batch) {
    const Pass pass{batch, pools_, collective};
    return drafts ? decoder_.Draft(pass) : decoder_.Forward(pass);
  };
  RETURN_IF_ERROR(graphs_.Capture(binding, tokens, run, decoder_.PassStates(count)));
  binding.Unbind();
  return absl::OkStatus();
}

absl::StatusOr<rank::StepResult> StepRunner::Run(const rank::StepPlan& plan, Collective& collective,
                                                 MaskMailbox* mailbox) {
  rank::StepResult result;
  result.set_epoch(plan.epoch());
  result.set_step(plan.step());
  for (const rank::PageCopy& copy : plan.copies()) {
    for (const LayerClass c : kLayerClasses) {
      if (pools_[c] != nullptr && copy.window() == (c == LayerClass::kWindow))
        pools_[c]->CopyPage(copy.from(), copy.to());
    }
  }
  ASSIGN_OR_RETURN(std::vector<Item> items, Prepare(plan, result));
  if (!items.empty()) RETURN_IF_ERROR(Compute(plan, items, collective, mailbox));
  // The result says that every page of the plan has been written.
  RETURN_IF_ERROR(backend_.Await());
  for (const rank::RowResult& row : result.rows()) {
    result.set_digest(std::accumulate(row.tokens().begin(), row.tokens().end(),
                                      Mix(result.digest(), row.tokens_size()), Mix));
  }
  return result;
}

absl::StatusOr<std::vector<StepRunner::Item>> StepRunner::Prepare(const rank::StepPlan& plan,
                                                                  rank::StepResult& result) {
  std::vector<Item> items;
  for (const rank::Row& row : plan.rows()) {
    Slot& slot = slots_[row.slot()];
    if (row.has_init()) {
      slot = Slot(row.init());
      slot.id = ++last_slot_id_;
      slot.drafter = options_.drafter;
    }
    slot.pages.resize(row.first_page());
    slot.pages.insert(slot.pages.end(), row.pages().begin(), row.pages().end());
    slot.window_pages.resize(row.first_window_page());
    slot.window_pages.insert(slot.window_pages.end(), row.window_pages().begin(),
                             row.window_pages().end());

    Item item{.slot = &slot,
              .result = result.add_rows(),
              .plan_index = result.rows_size() - 1,
              .slot_index = row.slot(),
              .known = std::min(row.tokens(), slot.length() - slot.computed)};
    // The step before this one may have ended the sequence, unknown to the plan.
    if (item.known == 0 || slot.room() == 0) continue;
    item.repeated = decoder_.has_head() && !slot.has_state && slot.computed > 0 ? 1 : 0;
    item.samples = slot.computed + item.known == slot.length();
    const bool can_draft = options_.drafter || (slot.has_state && item.known == 1);
    if (item.samples && can_draft) item.max_drafts = std::min(row.max_drafts(), slot.room() - 1);
    const size_t pages = CeilDiv(slot.computed + item.known + item.max_drafts, kPageTokens);
    if (slot.pages.size() < pages ||
        (pools_[LayerClass::kWindow] != nullptr && slot.window_pages.size() < pages)) {
      return Invalid("the coordinator sent a row with too few pages");
    }
    items.push_back(std::move(item));
  }
  return items;
}

absl::Status StepRunner::Compute(const rank::StepPlan& plan, std::span<Item> items,
                                 Collective& collective, MaskMailbox* mailbox) {
  RETURN_IF_ERROR(Draft(items, collective));
  // The coordinator makes the masks while the forward pass runs.
  rank::MaskRequest wanted;
  wanted.set_epoch(plan.epoch());
  wanted.set_step(plan.step());
  for (const Item& item : items) {
    if (!item.masked()) continue;
    rank::MaskRequest::Row& row = *wanted.add_rows();
    row.set_index(item.plan_index);
    row.mutable_drafts()->Assign(item.drafts.begin(), item.drafts.end());
  }
  if (!wanted.rows().empty()) mailbox->Ask(wanted);
  RETURN_IF_ERROR(Forward(items, collective));
  rank::Masks masks;
  if (!wanted.rows().empty()) {
    ASSIGN_OR_RETURN(masks, mailbox->Await(wanted, options_.sampled_vocab));
  }
  RETURN_IF_ERROR(SampleItems(items, masks, collective));
  Accept(items);
  if (decoder_.has_head()) KeepStates(items);
  if (std::ranges::any_of(items, [](const Item& item) { return !item.drafts.empty(); })) {
    bindings_.ResetDecodeAfterMtp();
  }
  return absl::OkStatus();
}

absl::Status StepRunner::Draft(std::span<Item> items, Collective& collective) {
  if (std::ranges::max_element(items, {}, &Item::max_drafts)->max_drafts == 0)
    return absl::OkStatus();
  std::vector<DraftOffer> offers;
  std::vector<int> lengths;
  for (Item& item : items) {
    if (options_.drafter && item.max_drafts > 0)
      item.drafts = item.slot->drafter(item.slot->tokens(), item.max_drafts);
    lengths.push_back(options_.drafter ? static_cast<int>(item.drafts.size()) : item.max_drafts);
    offers.push_back({item.slot->computed, item.known, lengths.back(), &item.slot->acceptance});
  }
  if (options_.adaptive) lengths = policy_.Choose(offers);

  std::vector<MtpDrafter::Request> requests;
  for (size_t i = 0; i < items.size(); ++i) {
    Item& item = items[i];
    if (options_.drafter) {
      if (lengths[i] == 0 && !item.drafts.empty()) item.unused_draft = item.drafts[0];
      item.drafts.resize(lengths[i]);
    } else if (lengths[i] > 0) {
      requests.push_back(
          {item.slot, Decoder::KeptState(item.slot_index), lengths[i], &item.drafts});
    }
  }
  return MtpDrafter{backend_, decoder_, pools_, bindings_.mtp, graphs_, options_.sampled_vocab}
      .Draft(requests, collective);
}

absl::Status StepRunner::Forward(std::span<Item> items, Collective& collective) {
  std::vector<BoundSequence> sequences;
  std::deque<std::vector<TokenId>> inputs;
  std::vector<Decoder::StateRow> states;
  int rows = 0;
  bool drafted = false;
  bool all_decode = true;
  for (Item& item : items) {
    const Slot& slot = *item.slot;
    const int past = slot.computed - item.repeated;
    const auto known = slot.tokens().subspan(past, item.repeated + item.known);
    std::vector<TokenId>& input = inputs.emplace_back(known.begin(), known.end());
    input.insert(input.end(), item.drafts.begin(), item.drafts.end());
    sequences.push_back({slot.pages, past, input, slot.window_pages, item.repeated, slot.id});
    item.first_row = std::exchange(rows, rows + static_cast<int>(input.size()));
    drafted |= !item.drafts.empty();
    all_decode &= known.size() == 1;
    if (!decoder_.has_head()) continue;
    states.push_back(slot.has_state ? Decoder::KeptState(item.slot_index) : Decoder::kNoState);
    for (int row = item.first_row; row < rows - 1; ++row) states.push_back(decoder_.PassState(row));
  }
  GpuKvBinding& binding = drafted && all_decode ? bindings_.decode_mtp : bindings_.causal;
  binding.Bind(sequences);
  decoder_.Plan(binding.runs(), states);
  return graphs_.Run(binding, [&](const BatchView& batch) {
    return decoder_.Forward({batch, pools_, collective});
  });
}

// Of each item's last token that stands.
void StepRunner::KeepStates(std::span<const Item> items) {
  std::vector<Decoder::StateRow> from;
  std::vector<Decoder::StateRow> to;
  for (const Item& item : items) {
    const int accepted_drafts = std::max(item.result->tokens_size() - 1, 0);
    from.push_back(decoder_.PassState(item.first_known() + item.known - 1 + accepted_drafts));
    to.push_back(Decoder::KeptState(item.slot_index));
    item.slot->has_state = true;
  }
  decoder_.CopyStates(from, to);
}

absl::Status StepRunner::SampleItems(std::span<Item> items, const rank::Masks& masks,
                                     Collective& collective) {
  // Parallel lists, with an entry for each token of the batch whose logits are wanted.
  std::vector<int32_t> tokens;
  std::vector<SampleRow> rows;
  std::vector<std::vector<Sample>*> destinations;
  std::deque<std::vector<TokenCount>> counts;
  auto next_mask = masks.uses().begin();
  for (Item& item : items) {
    const Slot& slot = *item.slot;
    const int first = item.first_known();
    for (int i = 0; i < item.known && slot.ScoresPromptAt(slot.computed + i); ++i) {
      tokens.push_back(first + i);
      rows.push_back(slot.PromptRow(slot.computed + i, options_.sampled_vocab));
      destinations.push_back(&item.prompt_scores);
    }
    for (int i = 0; item.samples && i <= item.drafts.size(); ++i) {
      tokens.push_back(first + item.known - 1 + i);
      rows.push_back(slot.NextRow(std::span(item.drafts).first(i), options_.sampled_vocab,
                                  counts.emplace_back()));
      if (item.masked()) rows.back().allowed = masks.masks(static_cast<int>(*next_mask++));
      destinations.push_back(&item.next);
    }
  }

  auto* device_tokens = static_cast<int32_t*>(logit_tokens_.get());
  backend_.Upload(tokens.data(), device_tokens, tokens.size() * sizeof(int32_t));
  std::vector<Sample> samples(rows.size());
  for (size_t at = 0; at < rows.size(); at += decoder_.logit_rows()) {
    const auto count = static_cast<int>(std::min<size_t>(decoder_.logit_rows(), rows.size() - at));
    ASSIGN_OR_RETURN(const View logits, decoder_.Logits(device_tokens + at, count, collective));
    RETURN_IF_ERROR(backend_.SampleRows(logits, std::span(rows).subspan(at, count),
                                        std::span(samples).subspan(at, count)));
  }
  for (size_t i = 0; i < samples.size(); ++i) destinations[i]->push_back(std::move(samples[i]));
  return absl::OkStatus();
}

// Rejected drafts need no rolling back: their KV lies past `computed`, and is overwritten.
void StepRunner::Accept(std::span<Item> items) {
  std::vector<Item*> sampled;
  std::vector<DraftedBlock> blocks;
  std::deque<std::vector<TokenId>> samples;
  for (Item& item : items) {
    item.slot->computed += item.known;
    for (const Sample& score : item.prompt_scores) {
      Report(score, *item.result->add_prompt_logprobs());
      if (!score.token) item.result->set_failed(true);
    }
    // A failure at a drafted position is met again, undrafted, by the next step.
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
      Report(item.next[t], *item.result->add_logprobs());
    }
  }
}

}  // namespace shardwell
