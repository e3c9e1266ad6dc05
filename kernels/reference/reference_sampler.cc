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

// Adjusts `logits` in place as `row` asks, and returns the tokens that may be drawn, likeliest
// first. There are none if the highest adjusted logit is not finite.
std::vector<TokenValue> KeptTokens(const SampleRow& row, std::span<float> logits) {
  AdjustLogits(row, logits.data());
  std::vector<TokenValue> kept = SortedByLikelihood(logits, row.vocab);
  const double highest = kept.front().value;
  if (!std::isfinite(highest)) return {};
  std::erase_if(kept, [](TokenValue t) { return !std::isfinite(t.value); });
  if (row.greedy()) return kept;

  // Top-k keeps every token that ties with the k-th.
  if (row.top_k > 0 && row.top_k < kept.size()) {
    const float kth_logit = kept[row.top_k - 1].value;
    std::erase_if(kept, [kth_logit](TokenValue t) { return t.value < kth_logit; });
  }
  const auto weight = [&](TokenValue t) { return std::exp((t.value - highest) / row.temperature); };
  double total = 0;
  for (TokenValue t : kept) total += weight(t);

  // Walk down from the likeliest token until top-p or min-p ends the walk.
  size_t count = 1;
  for (double likelier_mass = 1; count < kept.size(); likelier_mass += weight(kept[count++])) {
    if (row.top_p < 1 && likelier_mass >= row.top_p * total) break;
    if (weight(kept[count]) < row.min_p) break;
  }
  kept.resize(count);
  return kept;
}

// Returns the token whose scaled logit plus Gumbel noise is highest. The lower id wins a tie.
TokenId DrawToken(const SampleRow& row, std::span<const TokenValue> kept) {
  TokenId best = kept.front().token;
  if (row.greedy()) return best;
  double best_score = -std::numeric_limits<double>::infinity();
  for (TokenValue t : kept) {
    const double score = (double{t.value} - kept.front().value) / row.temperature -
                         std::log(-std::log(Noise(row.noise_key, t.token)));
    if (score > best_score || (score == best_score && t.token < best)) {
      best_score = score;
      best = t.token;
    }
  }
  return best;
}

// Turns the logits of `sorted` into their logprobs at this temperature.
void LogSoftmax(std::vector<TokenValue>& sorted, double temperature) {
  const double highest = sorted.front().value;
  double total = 0;
  for (TokenValue t : sorted) total += std::exp((t.value - highest) / temperature);
  for (TokenValue& t : sorted) {
    t.value = static_cast<float>((t.value - highest) / temperature - std::log(total));
  }
}

}  // namespace

Sample ReferenceSample(const SampleRow& row, std::span<float> logits) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) return {};
  Sample sample{.token = row.given};
  if (row.logprobs) sample.top = SortedByLikelihood(logits, static_cast<int>(logits.size()));
  if (!row.given) {
    const std::vector<TokenValue> kept = KeptTokens(row, logits);
    if (kept.empty()) return {};
    sample.token = DrawToken(row, kept);
    if (row.logprobs && row.processed_logprobs) sample.top = kept;
  }
  if (!row.logprobs) return sample;

  LogSoftmax(sample.top, row.processed_logprobs && !row.greedy() ? row.temperature : 1);
  sample.logprob = std::ranges::find(sample.top, *sample.token, &TokenValue::token)->value;
  std::erase_if(sample.top, [&row](TokenValue t) { return t.token >= row.vocab; });
  sample.top.resize(std::min<size_t>(*row.logprobs, sample.top.size()));
  return sample;
}

}  // namespace shardwell
