#include "worker/speculation/mtp_drafter.h"

#include <algorithm>

#include "base/status.h"

namespace shardwell {

absl::Status MtpDrafter::Draft(std::span<const Request> requests, Collective& collective) const {
  while (!requests.empty()) {
    const auto some = requests.first(std::min<size_t>(requests.size(), decoder.logit_rows()));
    requests = requests.subspan(some.size());
    for (std::vector<Request> open(some.begin(), some.end()); !open.empty();) {
      RETURN_IF_ERROR(Extend(open, collective));
    }
    binding.Unbind();
  }
  return absl::OkStatus();
}

absl::Status MtpDrafter::Extend(std::vector<Request>& requests, Collective& collective) const {
  std::vector<BoundSequence> sequences;
  std::vector<Decoder::StateRow> states;
  std::vector<SampleRow> rows;
  std::vector<std::vector<TokenCount>> counts(requests.size());
  for (const auto& [slot, state, length, drafts] : requests) {
    const std::span<const TokenId> known = drafts->empty() ? slot->tokens() : *drafts;
    sequences.push_back({.pages = slot->pages,
                         .past_length = slot->computed + static_cast<int>(drafts->size()),
                         .tokens = known.last(1),
                         .id = slot->id});
    states.push_back(state);
    // With the model's own noise and filters, a good head draws what the model will.
    rows.push_back(slot->NextRow(*drafts, sampled_vocab, counts[rows.size()]));
    rows.back().logprobs.reset();
  }
  binding.Bind(sequences);
  decoder.PlanDraft(binding.runs(), states);
  RETURN_IF_ERROR(graphs.Run(
      binding, [&](const BatchView& batch) { return decoder.Draft({batch, pools, collective}); }));
  ASSIGN_OR_RETURN(const View logits,
                   decoder.DraftLogits(static_cast<int>(rows.size()), collective));
  std::vector<Sample> samples(rows.size());
  RETURN_IF_ERROR(backend.SampleRows(logits, rows, samples));

  for (int i = 0; i < requests.size(); ++i) {
    Request& request = requests[i];
    request.state = decoder.PassState(i);
    if (const std::optional<TokenId> token = samples[i].token) {
      request.drafts->push_back(*token);
    } else {
      request.length = 0;
    }
  }
  std::erase_if(requests, [](const Request& r) { return r.drafts->size() >= r.length; });
  return absl::OkStatus();
}

}  // namespace shardwell
