#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/row_ops.h"

namespace shardwell::cpu {
namespace {

// The `count` likeliest tokens, in order.
void Likeliest(std::span<const float> logits, size_t count, std::vector<TokenValue>& top) {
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

// The Gumbel-max, as the highest weight / -log(noise). Since -log(u) >= 1 - u, almost every token
// is ruled out without the logarithm.
class Race {
 public:
  explicit Race(uint64_t key) : key_(key) {}

  void Enter(TokenId token, float weight) {
    if (weight == 0) return;
    const double noise = Noise(key_, token);
    if (weight < best_ * (1 - noise)) return;
    const double score = weight / -std::log(noise);
    if (score > best_ || (score == best_ && token < winner_)) {
      best_ = score;
      winner_ = token;
    }
  }

  TokenId winner() const { return winner_; }

 private:
  const uint64_t key_;
  double best_ = 0;
  TokenId winner_ = 0;
};

}  // namespace

Sample Sampler::Run(const SampleRow& row, std::span<float> logits) {
  if (!AllFinite(logits)) return {};
  weights_.resize(logits.size());
  if (row.logprobs) raw_.assign(logits.begin(), logits.end());
  Sample sample{.token = row.given ? row.given : Draw(row, logits)};
  if (!sample.token || !row.logprobs) return sample;

  const float highest = HighestOf(raw_);
  const double log_total = std::log(double{ExponentiateRow(raw_, highest, 1, weights_.data())});
  const auto logprob = [&](float logit) {
    return static_cast<float>(double{logit} - highest - log_total);
  };
  sample.logprob = logprob(raw_[*sample.token]);
  Likeliest(std::span(raw_).first(row.vocab), *row.logprobs, sample.top);
  for (TokenValue& entry : sample.top) entry.value = logprob(entry.value);
  return sample;
}

std::optional<TokenId> Sampler::Draw(const SampleRow& row, std::span<float> logits) {
  AdjustLogits(row, logits.data());
  logits = logits.first(row.vocab);
  const float highest = HighestOf(logits);
  if (!std::isfinite(highest)) return std::nullopt;
  if (row.greedy())
    return static_cast<TokenId>(std::ranges::find(logits, highest) - logits.begin());

  const float total = ExponentiateRow(logits, highest, 1 / row.temperature, weights_.data());
  Race race(row.noise_key);
  if (row.top_k == 0 && row.top_p == 1 && row.min_p == 0) {
    for (TokenId id = 0; id < row.vocab; ++id) race.Enter(id, weights_[id]);
  } else {
    Filter(row, logits, total);
    for (const auto [token, logit] : kept_) race.Enter(token, weights_[token]);
  }
  return race.winner();
}

// Leaves the tokens that pass top-k, top-p and min-p in kept_.
void Sampler::Filter(const SampleRow& row, std::span<const float> logits, double total) {
  if (row.top_k > 0 && row.top_k < row.vocab) {
    Likeliest(logits, row.top_k, kept_);
    const TokenValue last = kept_.back();
    for (TokenId id = last.token + 1; id < row.vocab; ++id) {
      if (logits[id] == last.value) kept_.push_back({id, last.value});
    }
    total = 0;
    for (const auto [token, logit] : kept_) total += weights_[token];
    std::erase_if(kept_, [&](TokenValue t) { return weights_[t.token] < row.min_p; });
  } else {
    // Even a whole vocabulary of tokens lighter than this weighs less than top-p cuts off.
    const auto negligible = static_cast<float>((1 - double{row.top_p}) * total / row.vocab / 2);
    const float lightest = std::max(row.min_p, negligible);
    kept_.clear();
    for (TokenId id = 0; id < row.vocab; ++id) {
      if (weights_[id] >= lightest) kept_.push_back({id, logits[id]});
    }
    if (row.top_p < 1) std::ranges::sort(kept_, Likelier);
  }
  if (row.top_p == 1) return;
  size_t count = 0;
  for (double above = 0; count < kept_.size() && above < row.top_p * total; ++count) {
    above += weights_[kept_[count].token];
  }
  kept_.resize(count);
}

}  // namespace shardwell::cpu
