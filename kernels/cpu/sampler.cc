// Implements top-k, top-p and min-p filtering, the Gumbel-max draw, and logprobs.
#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/row_ops.h"

namespace shardwell::cpu {
namespace {

constexpr float kRuledOut = -std::numeric_limits<float>::infinity();

// Fills `top` with the `count` likeliest tokens, the likeliest first. While it scans, `top` is a
// heap with the least likely of them at the front.
void FindLikeliest(std::span<const float> logits, size_t count, std::vector<TokenValue>& top) {
  top.clear();
  for (TokenId id = 0; count > 0 && id < logits.size(); ++id) {
    if (top.size() == count) {
      if (logits[id] <= top.front().value) continue;
      std::ranges::pop_heap(top, Likelier);
      top.pop_back();
    }
    top.push_back({id, logits[id]});
    std::ranges::push_heap(top, Likelier);
  }
  std::ranges::sort_heap(top, Likelier);
}

// Finds the Gumbel-max sample among the tokens that are added, as the one with the highest weight /
// -log(noise). Since -log(u) >= 1 - u, almost every token is ruled out without computing the
// logarithm.
class GumbelMax {
 public:
  explicit GumbelMax(uint64_t key) : key_(key) {}

  void Add(TokenId token, float weight) {
    if (weight == 0) return;
    const double noise = Noise(key_, token);
    if (weight < best_score_ * (1 - noise)) return;
    const double score = weight / -std::log(noise);
    if (score > best_score_ || (score == best_score_ && token < winner_)) {
      best_score_ = score;
      winner_ = token;
    }
  }

  TokenId winner() const { return winner_; }

 private:
  const uint64_t key_;
  double best_score_ = 0;
  TokenId winner_ = 0;
};

}  // namespace

Sample Sampler::Run(const SampleRow& row, std::span<float> logits) {
  if (!AllFinite(logits)) return {};
  weights_.resize(logits.size());
  if (row.logprobs && !row.processed_logprobs) raw_logits_.assign(logits.begin(), logits.end());
  Sample sample{.token = row.given};
  if (!sample.token) sample.token = Draw(row, logits);
  if (!sample.token || !row.logprobs) return sample;

  if (!row.processed_logprobs) {
    AddLogprobs(row, raw_logits_, /*scale=*/1, sample);
    return sample;
  }
  logits = logits.first(row.vocab);
  if (row.has_filters()) {
    std::ranges::fill(logits, kRuledOut);
    for (const auto [token, logit] : kept_) logits[token] = logit;
  }
  AddLogprobs(row, logits, row.greedy() ? 1 : 1 / row.temperature, sample);
  return sample;
}

void Sampler::AddLogprobs(const SampleRow& row, std::span<const float> logits, float scale,
                          Sample& sample) {
  const float highest = HighestOf(logits);
  const double log_total =
      std::log(double{ExponentiateRow(logits, highest, scale, weights_.data())});
  const auto logprob = [&](float logit) {
    return static_cast<float>((double{logit} - highest) * scale - log_total);
  };
  sample.logprob = logprob(logits[*sample.token]);
  FindLikeliest(logits.first(row.vocab), *row.logprobs, sample.top);
  std::erase_if(sample.top, [](TokenValue t) { return t.value == kRuledOut; });
  for (TokenValue& entry : sample.top) entry.value = logprob(entry.value);
}

std::optional<TokenId> Sampler::Draw(const SampleRow& row, std::span<float> logits) {
  AdjustLogits(row, logits.data());
  logits = logits.first(row.vocab);
  const float highest = HighestOf(logits);
  if (!std::isfinite(highest)) return std::nullopt;
  if (row.greedy())
    return static_cast<TokenId>(std::ranges::find(logits, highest) - logits.begin());

  const float total = ExponentiateRow(logits, highest, 1 / row.temperature, weights_.data());
  GumbelMax gumbel_max(row.noise_key);
  if (!row.has_filters()) {
    for (TokenId id = 0; id < row.vocab; ++id) gumbel_max.Add(id, weights_[id]);
  } else {
    Filter(row, logits, total);
    for (const auto [token, logit] : kept_) gumbel_max.Add(token, weights_[token]);
  }
  return gumbel_max.winner();
}

void Sampler::Filter(const SampleRow& row, std::span<const float> logits, double total) {
  if (row.top_k > 0 && row.top_k < row.vocab) {
    FindLikeliest(logits, row.top_k, kept_);
    // Tokens that tie with the k-th are kept too.
    const TokenValue last = kept_.back();
    for (TokenId id = last.token + 1; id < row.vocab; ++id) {
      if (logits[id] == last.value) kept_.push_back({id, last.value});
    }
    // Top-p applies to the probabilities that remain after top-k.
    total = 0;
    for (const auto [token, logit] : kept_) total += weights_[token];
    std::erase_if(kept_, [&](TokenValue t) { return weights_[t.token] < row.min_p; });
  } else {
    // Even a whole vocabulary of tokens below this weight would sum to less than top-p discards. So
    // they can be dropped before sorting.
    const auto negligible = static_cast<float>((1 - double{row.top_p}) * total / row.vocab / 2);
    const float min_weight = std::max(row.min_p, negligible);
    kept_.clear();
    for (TokenId id = 0; id < row.vocab; ++id) {
      if (weights_[id] >= min_weight) kept_.push_back({id, logits[id]});
    }
    if (row.top_p < 1) std::ranges::sort(kept_, Likelier);
  }
  if (row.top_p == 1) return;
  // Top-p keeps the fewest leading tokens whose weights reach that share of the total.
  size_t count = 0;
  for (double cumulative = 0; count < kept_.size() && cumulative < row.top_p * total; ++count) {
    cumulative += weights_[kept_[count].token];
  }
  kept_.resize(count);
}

}  // namespace shardwell::cpu
