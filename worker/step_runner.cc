#include "worker/step_runner.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/status.h"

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

StepRunner::StepRunner(Options options, Backend& backend, Decoder& decoder, KvPool& pool)
    : options_(std::move(options)),
      backend_(backend),
      decoder_(decoder),
      pool_(pool),
      graphs_(options_.graphs ? backend.accelerator() : nullptr),
      slots_(options_.limits.sequences) {}

absl::StatusOr<std::unique_ptr<StepRunner>> StepRunner::Create(Options options, Backend& backend,
                                                               Decoder& decoder, KvPool& pool) {
  std::unique_ptr<StepRunner> runner(new StepRunner(std::move(options), backend, decoder, pool));
  const BatchLimits& limits = runner->options_.limits;
  RETURN_IF_ERROR(runner->bindings_.causal.Allocate(backend, limits));
  if (runner->options_.drafter)
    RETURN_IF_ERROR(runner->bindings_.decode_mtp.Allocate(backend, limits));
  ASSIGN_OR_RETURN(runner->logit_tokens_, backend.Allocate(sizeof(int32_t) * limits.tokens));
  return runner;
}

void StepRunner::Reset() {
  std::ranges::fill(slots_, Slot());
  bindings_.Reset();
  graphs_.Clear();
}

absl::StatusOr<rank::StepResult> StepRunner::Run(const rank::StepPlan& plan,
                                                 Collective& collective) {
  rank::StepResult result;
  result.set_epoch(plan.epoch());
  result.set_step(plan.step());
  for (const rank::PageCopy& copy : plan.copies()) pool_.CopyPage(copy.from(), copy.to());
  std::vector<Item> items = Prepare(plan, result);
  if (!items.empty()) RETURN_IF_ERROR(Compute(items, collective));
  // The result says that every page of the plan has been written.
  RETURN_IF_ERROR(backend_.Await());
  return result;
}

absl::Status StepRunner::Compute(std::span<Item> items, Collective& collective) {
  std::vector<BoundSequence> sequences;
  sequences.reserve(items.size());
  bool drafted = false;
  bool all_decode = true;
  for (const Item& item : items) {
    sequences.push_back({item.slot->pages, item.slot->computed, item.input});
    drafted |= !item.drafts().empty();
    all_decode &= item.known == 1;
  }
  GpuKvBinding& binding = drafted && all_decode ? bindings_.decode_mtp : bindings_.causal;
  binding.Bind(sequences);
  decoder_.Plan(binding.runs());
  RETURN_IF_ERROR(graphs_.Run(
      binding, [&](const BatchView& batch) { return decoder_.Forward(batch, pool_, collective); }));
  RETURN_IF_ERROR(SampleItems(items, collective));
  Accept(items);
  if (drafted) bindings_.ResetDecodeAfterMtp();
  return absl::OkStatus();
}

std::vector<StepRunner::Item> StepRunner::Prepare(const rank::StepPlan& plan,
                                                  rank::StepResult& result) {
  std::vector<Item> items;
  for (const rank::Row& row : plan.rows()) {
    Slot& slot = slots_[row.slot()];
    if (row.has_init()) slot = Slot(row.init());
    slot.pages.resize(row.first_page());
    slot.pages.insert(slot.pages.end(), row.pages().begin(), row.pages().end());

    Item item{.slot = &slot,
              .result = result.add_rows(),
              .known = std::min(row.tokens(), slot.length() - slot.computed)};
    // The step before this one may have ended the sequence, unknown to the plan.
    if (item.known == 0 || slot.room() == 0) continue;
    const auto known = slot.tokens().subspan(slot.computed, item.known);
    item.input.assign(known.begin(), known.end());
    item.samples = slot.computed + item.known == slot.length();
    if (const int limit = std::min(row.max_drafts(), slot.room() - 1); item.samples && limit > 0) {
      const std::vector<TokenId> drafts = options_.drafter(slot.tokens(), limit);
      item.input.insert(item.input.end(), drafts.begin(), drafts.end());
    }
    items.push_back(std::move(item));
  }
  return items;
}

absl::Status StepRunner::SampleItems(std::span<Item> items, Collective& collective) {
  // Parallel lists, with an entry for each token of the batch whose logits are wanted.
  std::vector<int32_t> tokens;
  std::vector<SampleRow> rows;
  std::vector<std::vector<Sample>*> destinations;
  std::deque<std::vector<TokenCount>> counts;
  int first = 0;
  for (Item& item : items) {
    const Slot& slot = *item.slot;
    for (int i = 0; i < item.known && slot.ScoresPromptAt(slot.computed + i); ++i) {
      tokens.push_back(first + i);
      rows.push_back(slot.PromptRow(slot.computed + i, options_.sampled_vocab));
      destinations.push_back(&item.prompt_scores);
    }
    for (int i = 0; item.samples && i <= item.drafts().size(); ++i) {
      tokens.push_back(first + item.known - 1 + i);
      rows.push_back(
          slot.NextRow(item.drafts().first(i), options_.sampled_vocab, counts.emplace_back()));
      destinations.push_back(&item.next);
    }
    first += static_cast<int>(item.input.size());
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
    blocks.push_back({item.slot->tokens().last(1), item.drafts().first(tokens.size() - 1), tokens});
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
    item.result->set_drafted(static_cast<int>(item.drafts().size()));
    for (size_t t = 0; item.slot->reports_logprobs() && t < accepted.size(); ++t) {
      Report(item.next[t], *item.result->add_logprobs());
    }
  }
}

}  // namespace shardwell
