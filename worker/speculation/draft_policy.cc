#include "worker/speculation/draft_policy.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace shardwell {
namespace {

// About the last 30 steps count, and the guess counts as one draft.
constexpr double kKept = 0.97;
constexpr double kGuess = 0.6;
// What a head's pass takes beyond its products: small operations, sampling, and a wait for a GPU.
constexpr double kPassOverhead = 0.02;
// The model of costs is rough, so drafts must promise this much.
constexpr double kLeastGain = 1.04;

// Reading and arithmetic overlap, but not wholly. Like Power, it avoids the C library's functions,
// whose last place differs between hosts.
double Overlapped(double reading, double arithmetic) {
  return std::sqrt(reading * reading + arithmetic * arithmetic);
}

double Power(double base, int exponent) {
  double power = 1;
  for (; exponent > 0; exponent /= 2, base *= base) power *= exponent % 2 != 0 ? base : 1;
  return power;
}

double ExpertWeights(const ModelConfig& config, const LayerConfig& layer) {
  return layer.routed ? 3.0 * config.hidden_size * config.expert_size * config.routing.per_token
                      : 0;
}

double KvWidth(const AttentionConfig& attention) {
  return 1.0 * TensorCount(attention.layout()) * attention.kv_heads * attention.head_dim;
}

// Those that one token uses.
double LayerWeightCount(const ModelConfig& config, const LayerConfig& layer) {
  const AttentionConfig& attention = config.attention[layer.layer_class];
  const double dense = layer.routed ? config.shared_expert_size : config.intermediate_size;
  return ExpertWeights(config, layer) +
         config.hidden_size *
             (2.0 * config.num_heads * attention.head_dim + KvWidth(attention) + 3 * dense);
}

struct Candidate {
  double chance;
  size_t offer;
};

// Likeliest first, so a draft comes after those that it follows.
std::vector<Candidate> CandidatesOf(std::span<const DraftOffer> offers) {
  std::vector<Candidate> candidates;
  for (size_t i = 0; i < offers.size(); ++i) {
    double chance = 1;
    for (int depth = 0; depth < offers[i].limit; ++depth) {
      candidates.push_back({chance *= offers[i].acceptance->Chance(depth), i});
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::chance);
  return candidates;
}

}  // namespace

void Acceptance::Record(int drafted, int accepted) {
  const int tried = std::min(drafted, accepted + 1);
  const auto add = [](Tally& tally, int more_tried, int more_accepted) {
    tally = {tally.tried * kKept + more_tried, tally.accepted * kKept + more_accepted};
  };
  add(first_, std::min(tried, 1), std::min(accepted, 1));
  add(later_, std::max(tried - 1, 0), std::max(accepted - 1, 0));
}

double Acceptance::Chance(int depth) const {
  const double first = (first_.accepted + kGuess) / (first_.tried + 1);
  return depth == 0 ? first : (later_.accepted + first) / (later_.tried + 1);
}

DraftPolicy::DraftPolicy(const ModelConfig& config, double balanced_rows)
    : balanced_rows_(balanced_rows), routing_(config.routing) {
  const double hidden = config.hidden_size;
  double total = hidden * config.vocab_size;
  for (const LayerConfig& layer : config.layers) {
    total += LayerWeightCount(config, layer);
    experts_ += ExpertWeights(config, layer);
    const AttentionConfig& attention = config.attention[layer.layer_class];
    if (layer.layer_class == LayerClass::kWindow) continue;
    kv_ += KvWidth(attention);
    attention_ += 2.0 * config.num_heads * attention.head_dim;
  }
  if (config.mtp_layer) {
    const size_t vocab =
        config.draft_tokens.empty() ? config.vocab_size : config.draft_tokens.size();
    head_ = LayerWeightCount(config, *config.mtp_layer) +
            hidden * (2 * hidden + static_cast<double>(vocab));
  }
  for (double* share : {&experts_, &head_, &kv_, &attention_}) *share /= total;
}

double DraftPolicy::PassTime(double rows, double contexts, double attended) const {
  double reading = 1 + kv_ * contexts;
  if (experts_ > 0) {
    const double chosen = 1.0 * routing_.per_token / routing_.experts;
    reading += experts_ * ((1 - Power(1 - chosen, static_cast<int>(rows))) / chosen - 1);
  }
  return Overlapped(reading, (rows + attention_ * attended) / balanced_rows_);
}

std::vector<int> DraftPolicy::Choose(std::span<const DraftOffer> offers) const {
  double rows = 0;
  double contexts = 0;
  double attended = 0;
  for (const DraftOffer& offer : offers) {
    rows += offer.tokens;
    contexts += offer.context;
    attended += 1.0 * offer.tokens * offer.context;
  }
  const auto draft_time = [this](int count) {
    return head_ > 0 && count > 0 ? kPassOverhead + head_ * Overlapped(1, count / balanced_rows_)
                                  : 0;
  };
  const std::vector<Candidate> candidates = CandidatesOf(offers);
  std::vector<int> lengths(offers.size());
  std::vector<int> by_depth(candidates.size());
  double tokens = rows;
  double drafting = 0;
  double best_rate = kLeastGain * tokens / PassTime(rows, contexts, attended);
  size_t best_count = 0;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const auto [chance, offer] = candidates[i];
    const int before = by_depth[lengths[offer]++]++;
    drafting += draft_time(before + 1) - draft_time(before);
    tokens += chance;
    attended += offers[offer].context;
    const double rate = tokens / (drafting + PassTime(++rows, contexts, attended));
    if (rate > best_rate) {
      best_rate = rate;
      best_count = i + 1;
    }
  }
  for (size_t i = best_count; i < candidates.size(); ++i) --lengths[candidates[i].offer];
  return lengths;
}

}  // namespace shardwell
