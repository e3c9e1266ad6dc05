#include "kernels/host_routing.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

namespace shardwell {
namespace {

constexpr float kRuledOut = -std::numeric_limits<float>::infinity();

// Rounded from double, so that C libraries, which differ in the last place, agree.
float Exp(float x) { return static_cast<float>(std::exp(double{x})); }

void Score(const Routing& routing, std::span<const float> logits, std::span<float> scores) {
  if (routing.sigmoid) {
    std::ranges::transform(logits, scores.begin(), [](float x) { return 1 / (1 + Exp(-x)); });
    return;
  }
  const float highest = std::ranges::max(logits);
  std::ranges::transform(logits, scores.begin(), [highest](float x) { return Exp(x - highest); });
  const float total = std::accumulate(scores.begin(), scores.end(), 0.0F);
  for (float& score : scores) score /= total;
}

int TakeBest(std::span<float> ranks) {
  const auto best = std::ranges::max_element(ranks);
  *best = kRuledOut;
  return static_cast<int>(best - ranks.begin());
}

void RuleOutGroups(const Routing& routing, std::span<float> ranks) {
  const size_t size = routing.experts / routing.groups;
  std::vector<float> sums(routing.groups);
  for (size_t g = 0; g < sums.size(); ++g) {
    float best[2];
    std::ranges::partial_sort_copy(ranks.subspan(g * size, size), best, std::greater());
    sums[g] = best[0] + best[1];
  }
  for (int i = 0; i < routing.top_groups; ++i) TakeBest(sums);
  for (size_t g = 0; g < sums.size(); ++g) {
    if (sums[g] != kRuledOut) std::ranges::fill(ranks.subspan(g * size, size), kRuledOut);
  }
}

void SortByExpert(const Routes& routes) {
  std::fill_n(routes.starts, routes.experts + 1, 0);
  for (int i = 0; i < routes.rows(); ++i) ++routes.starts[routes.choices[i] + 1];
  std::partial_sum(routes.starts, routes.starts + routes.experts + 1, routes.starts);
  std::vector<int32_t> next(routes.starts, routes.starts + routes.experts);
  for (int i = 0; i < routes.rows(); ++i) {
    routes.choice_rows[i] = next[routes.choices[i]]++;
    routes.row_tokens[routes.choice_rows[i]] = i / routes.per_token;
  }
}

}  // namespace

void RouteOnHost(const Routing& routing, const float* bias, View logits, const Routes& routes) {
  std::vector<float> scores(routing.experts);
  std::vector<float> ranks(routing.experts);
  for (int t = 0; t < routes.tokens; ++t) {
    Score(routing, {logits.Row(t), scores.size()}, scores);
    for (int e = 0; e < routing.experts; ++e) {
      ranks[e] = std::isnan(scores[e]) ? 0 : scores[e] + (bias != nullptr ? bias[e] : 0);
    }
    if (routing.top_groups < routing.groups) RuleOutGroups(routing, ranks);
    const Range own{t * routing.per_token, (t + 1) * routing.per_token};
    float total = 1e-20F;
    for (int i = own.begin; i < own.end; ++i) {
      routes.choices[i] = TakeBest(ranks);
      total += scores[routes.choices[i]];
    }
    for (int i = own.begin; i < own.end; ++i) {
      routes.weights[i] =
          scores[routes.choices[i]] / (routing.normalize ? total : 1) * routing.scale;
    }
  }
  SortByExpert(routes);
}

}  // namespace shardwell
