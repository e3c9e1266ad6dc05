// Sampling in its plainest form, with a full sort of the vocabulary.
#include "kernels/reference/reference_sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace shardwell {
namespace {

// Returns the first `vocab` tokens with their logits, likeliest first.
std::vector<TokenValue> SortedByLikelihood(std::span<const float> logits, int vocab) {
  std::vector<TokenValue> sorted(vocab);
  for (TokenId id = 0; id < vocab; ++id) sorted[id] = {id, logits[id]};
  std::ranges::sort(sorted, Likelier);
  return sorted;
}

// Adjusts `logits` in place as `row` asks, and then chooses a token. Returns nothing if every token
// is ruled out.
std::optional<TokenId> DrawToken(const SampleRow& row, std::span<float> logits) {
  AdjustLogits(row, logits.data());
  std::vector<TokenValue> kept = SortedByLikelihood(logits, row.vocab);
  const TokenValue likeliest = kept.front();
  if (!std::isfinite(likeliest.value)) return std::nullopt;
  if (row.greedy()) return likeliest.token;

  // Top-k keeps every token that ties with the k-th.
  if (row.top_k > 0 && row.top_k < row.vocab) {
    const float kth_logit = kept[row.top_k - 1].value;
    std::erase_if(kept, [kth_logit](TokenValue t) { return t.value < kth_logit; });
  }
  const auto scaled = [&](TokenValue t) {
    return (double{t.value} - likeliest.value) / row.temperature;
  };
  double total = 0;
  for (TokenValue t : kept) total += std::exp(scaled(t));

  // Walk down from the likeliest token until top-p or min-p ends the walk. The token whose scaled
  // logit plus Gumbel noise is highest is the sample, and the lower id wins a tie.
  double likelier_mass = 0;
  double best_score = -std::numeric_limits<double>::infinity();
  TokenId best = likeliest.token;
  for (TokenValue t : kept) {
    if ((row.top_p < 1 && likelier_mass >= row.top_p * total) || std::exp(scaled(t)) < row.min_p)
      break;
    likelier_mass += std::exp(scaled(t));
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
  // Logprobs come from the logits as they are before DrawToken adjusts them.
  std::vector<float> logprobs(logits.begin(), logits.end());
  Sample sample{.token = row.given ? row.given : DrawToken(row, logits)};
  if (!sample.token || !row.logprobs) return sample;

  const double max_logit = std::ranges::max(logprobs);
  double total = 0;
  for (float logit : logprobs) total += std::exp(logit - max_logit);
  for (float& value : logprobs) value = static_cast<float>(value - max_logit - std::log(total));
  sample.logprob = logprobs[*sample.token];
  sample.top = SortedByLikelihood(logprobs, row.vocab);
  sample.top.resize(std::min(*row.logprobs, row.vocab));
  return sample;
}

}  // namespace shardwell
