#include "worker/step/slot.h"

#include <algorithm>

namespace shardwell {

Slot::Slot(const rank::SlotInit& init)
    : computed(init.computed()),
      state_page(init.state_page()),
      adapter_slot(init.has_adapter_slot() ? init.adapter_slot() : kNoAdapter),
      prompt_length_(init.prompt_length()),
      max_length_(init.max_length()),
      sampling_(init.sampling()) {
  for (TokenId token : init.tokens()) Append(token);
}

Range Slot::pooled_positions() const {
  switch (sampling_.pooling()) {
    case rank::LAST_TOKEN:
      return {length() - 1, length()};
    case rank::MEAN:
      return {0, length()};
    case rank::FIRST_TOKEN:
      return {0, 1};
    default:
      return {};
  }
}

bool Slot::HasPenalties() const {
  return sampling_.repetition_penalty() != 1 || sampling_.presence_penalty() != 0 ||
         sampling_.frequency_penalty() != 0;
}

void Slot::Append(TokenId token) {
  tokens_.push_back(token);
  if (!HasPenalties()) return;
  const auto [it, is_new] = count_index_.try_emplace(token, counts_.size());
  if (is_new) counts_.push_back({token, 0});
  if (length() > prompt_length_) ++counts_[it->second].output_count;
}

SampleRow Slot::PromptRow(int position, int vocab) const {
  return {.vocab = vocab, .given = tokens_[position + 1], .logprobs = sampling_.prompt_logprobs()};
}

SampleRow Slot::NextRow(std::span<const TokenId> drafts, int vocab,
                        std::vector<TokenCount>& counts) const {
  const int position = length() + static_cast<int>(drafts.size());
  SampleRow row{.vocab = vocab,
                .bias_tokens = sampling_.bias_tokens(),
                .bias_values = sampling_.bias_values(),
                .seen = counts_,
                .repetition_penalty = sampling_.repetition_penalty(),
                .presence_penalty = sampling_.presence_penalty(),
                .frequency_penalty = sampling_.frequency_penalty(),
                .temperature = sampling_.temperature(),
                .top_k = sampling_.top_k(),
                .top_p = sampling_.top_p(),
                .min_p = sampling_.min_p(),
                .noise_key = NoiseKey(sampling_.seed(), sampling_.choice(), position)};
  if (position - prompt_length_ < sampling_.min_tokens()) row.banned = sampling_.stop_tokens();
  if (sampling_.has_logprobs()) row.logprobs = sampling_.logprobs();
  if (HasPenalties() && !drafts.empty()) {
    counts = counts_;
    for (TokenId draft : drafts) {
      auto it = std::ranges::find(counts, draft, &TokenCount::token);
      if (it == counts.end()) it = counts.insert(it, {draft, 0});
      ++it->output_count;
    }
    row.seen = counts;
  }
  return row;
}

}  // namespace shardwell
