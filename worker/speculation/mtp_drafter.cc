#include "worker/speculation/mtp_drafter.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace shardwell {

MtpDrafter::MtpDrafter(StepContext& context, int sampled_vocab)
    : context_(context),
      mtp_(*context.decoder.mtp()),
      binding_(context.bindings.mtp),
      sampled_vocab_(sampled_vocab),
      has_state_(context.limits.sequences) {}

absl::StatusOr<std::unique_ptr<Drafter>> MtpDrafter::Create(StepContext& context,
                                                            int sampled_vocab) {
  // The module's KV is in the first pool, so its binding needs no other page table.
  RETURN_IF_ERROR(context.bindings.mtp.Allocate(context.backend, context.limits, /*pools=*/1));
  return std::unique_ptr<Drafter>(new MtpDrafter(context, sampled_vocab));
}

absl::Status MtpDrafter::CaptureGraphs(Collective& collective) {
  // The module has no KV at position 0.
  context_.BindPlaceholder(binding_, /*positions=*/{1, 2});
  mtp_.Plan(binding_.runs());
  mtp_.SetInputStates({&HiddenStates::kZeros, 1});
  const int max_tokens = std::min(context_.limits.sequences, context_.decoder.max_logit_rows());
  return context_.Capture(binding_, max_tokens, collective,
                          [this](const Pass& pass) { return mtp_.Forward(pass); });
}

// A prefix hit brings KV but no hidden state, so the last cached token runs again to recover it.
int MtpDrafter::TokensToRepeat(const Slot& slot) const {
  return !has_state_[slot.index] && slot.computed > 0 ? 1 : 0;
}

bool MtpDrafter::CanDraft(const Slot& slot) const {
  return has_state_[slot.index] && slot.computed == slot.length() - 1;
}

absl::Status MtpDrafter::Draft(std::span<DraftRequest> requests, Collective& collective) {
  // Each pass needs logits for all of its requests, which limits how many can go together.
  const size_t batch_size = context_.decoder.max_logit_rows();
  for (size_t first = 0; first < requests.size(); first += batch_size) {
    std::vector<OpenRequest> open;
    for (DraftRequest& request :
         requests.subspan(first, std::min(batch_size, requests.size() - first))) {
      open.push_back({&request, HiddenStates::SlotRow(request.slot->index)});
    }
    while (!open.empty()) {
      ASSIGN_OR_RETURN(open, DraftOneToken(open, collective));
    }
    // The next step starts from however many of these drafts it accepts.
    binding_.Unbind();
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<MtpDrafter::OpenRequest>> MtpDrafter::DraftOneToken(
    std::span<const OpenRequest> requests, Collective& collective) {
  const auto count = static_cast<int>(requests.size());
  std::vector<BoundSequence> sequences;
  std::vector<HiddenStates::Row> states;
  std::vector<SampleRow> sample_rows;
  std::vector<std::vector<TokenCount>> token_counts(count);
  for (int i = 0; i < count; ++i) {
    const auto& [slot, length, drafts] = *requests[i].request;
    const std::span<const TokenId> latest = drafts.empty() ? slot->tokens() : drafts;
    sequences.push_back({.pages = slot->pages,
                         .past_length = slot->computed + static_cast<int>(drafts.size()),
                         .tokens = latest.last(1),
                         .id = slot->id});
    states.push_back(requests[i].state);
    // With the model's own noise and filters, a good module samples what the model will.
    sample_rows.push_back(slot->NextRow(drafts, sampled_vocab_, token_counts[i]));
    sample_rows.back().logprobs.reset();
  }
  binding_.Bind(sequences);
  mtp_.Plan(binding_.runs());
  mtp_.SetInputStates(states);
  RETURN_IF_ERROR(
      context_.Run(binding_, collective, [this](const Pass& pass) { return mtp_.Forward(pass); }));
  std::vector<Sample> samples(count);
  RETURN_IF_ERROR(mtp_.SampleRows(sample_rows, samples, collective));

  std::vector<OpenRequest> still_open;
  for (int i = 0; i < count; ++i) {
    // Logits that allow no sample end this request's drafting, and nothing else.
    if (!samples[i].token) continue;
    DraftRequest& request = *requests[i].request;
    request.drafts.push_back(*samples[i].token);
    if (request.drafts.size() < request.length) {
      still_open.push_back({&request, context_.decoder.hidden_states().PassRow(i)});
    }
  }
  return still_open;
}

// The model's pass also writes the module's KV, which needs the state that predicted each token. A
// sequence's first token has it from the step before, and each other from the token before it.
void MtpDrafter::BeforeForward(std::span<const SequenceRows> sequences) {
  std::vector<HiddenStates::Row> states;
  for (const auto& [slot, rows] : sequences) {
    states.push_back(has_state_[slot->index] ? HiddenStates::SlotRow(slot->index)
                                             : HiddenStates::kZeros);
    for (int row = rows.begin; row < rows.end - 1; ++row) {
      states.push_back(context_.decoder.hidden_states().PassRow(row));
    }
  }
  mtp_.SetInputStates(states);
}

// Saves the hidden state of each sequence's last accepted token, from which the next step drafts.
void MtpDrafter::AfterVerification(std::span<const SequenceRows> sequences) {
  std::vector<HiddenStates::Row> from;
  std::vector<HiddenStates::Row> to;
  for (const auto& [slot, rows] : sequences) {
    from.push_back(context_.decoder.hidden_states().PassRow(rows.end - 1));
    to.push_back(HiddenStates::SlotRow(slot->index));
    has_state_[slot->index] = true;
  }
  mtp_.CopyStates(from, to);
}

}  // namespace shardwell
