#include "kernels/reference/reference_sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace shardwell {
namespace {

std::vector<TokenValue> Sorted(std::span<const float> logits, int vocab) {
  std::vector<TokenValue> sorted(vocab);
  for (TokenId id = 0; id < vocab; ++id) sorted[id] = {id, logits[id]};
  std::ranges::sort(sorted, Likelier);
  return sorted;
}

std::optional<TokenId> Draw(const SampleRow& row, std::span<float> logits) {
  AdjustLogits(row, logits.data());
  std::vector<TokenValue> kept = Sorted(logits, row.vocab);
  const TokenValue likeliest = kept.front();
  if (!std::isfinite(likeliest.value)) return std::nullopt;
  if (row.greedy()) return likeliest.token;

  if (row.top_k > 0 && row.top_k < row.vocab) {
    const float last = kept[row.top_k - 1].value;
    std::erase_if(kept, [last](TokenValue t) { return t.value < last; });
  }
  const auto scaled = [&](TokenValue t) {
    return (double{t.value} - likeliest.value) / row.temperature;
  };
  double total = 0;
  for (TokenValue t : kept) total += std::exp(scaled(t));

  double above = 0;
  double best_score = -std::numeric_limits<double>::infinity();
  TokenId best = likeliest.token;
  for (TokenValue t : kept) {
    if ((row.top_p < 1 && above >= row.top_p * total) || std::exp(scaled(t)) < row.min_p) break;
    above += std::exp(scaled(t));
    const double score = scaled(t) - std::log(-std::log(Noise(row.noise_key, t.token)));
    if (score > best_score || (score == best_score && t.token < best)) {
      best_score = score;
      best = t.token;
    }
  }
  return best;
}

}  // namespace

Sample ReferenceSample(const SampleRow& row, std::span<float> logits) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) return {};
  std::vector<float> logprobs(logits.begin(), logits.end());
  Sample sample{.token = row.given ? row.given : Draw(row, logits)};
  if (!sample.token || !row.logprobs) return sample;

  const double highest = std::ranges::max(logprobs);
  double total = 0;
  for (float logit : logprobs) total += std::exp(logit - highest);
  for (float& value : logprobs) value = static_cast<float>(value - highest - std::log(total));
  sample.logprob = logprobs[*sample.token];
  sample.top = Sorted(logprobs, row.vocab);
  sample.top.resize(std::min(*row.logprobs, row.vocab));
  return sample;
}

}  // namespace shardwell
