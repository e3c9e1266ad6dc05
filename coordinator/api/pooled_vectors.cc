// Sums are made in double precision and in order, so that equal states give equal results.
#include "coordinator/api/pooled_vectors.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace shardwell {
namespace {

// As in PyTorch's `normalize`, a vector of zeros stays one.
constexpr double kLeastLength = 1e-12;

double Dot(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

}  // namespace

PooledVectors ToEmbeddings(int dimensions, bool normalize, PooledVectors states) {
  for (std::vector<float>& state : states) {
    state.resize(dimensions);
    if (!normalize) continue;
    const double length = std::max(std::sqrt(Dot(state, state)), kLeastLength);
    for (float& value : state) value = static_cast<float>(value / length);
  }
  return states;
}

PooledVectors ToCosines(int dimensions, int queries, PooledVectors states) {
  const PooledVectors units = ToEmbeddings(dimensions, /*normalize=*/true, std::move(states));
  std::vector<float> scores;
  for (size_t i = queries; i < units.size(); ++i) {
    const std::vector<float>& query = units[queries == 1 ? 0 : i - queries];
    scores.push_back(static_cast<float>(Dot(query, units[i])));
  }
  return {std::move(scores)};
}

PooledVectors ToRelevance(bool as_probabilities, const PooledVectors& logits) {
  std::vector<float> scores;
  for (const std::vector<float>& labels : logits) {
    const double odds = labels.size() == 1 ? labels[0] : double{labels[1]} - labels[0];
    scores.push_back(static_cast<float>(as_probabilities ? 1 / (1 + std::exp(-odds)) : odds));
  }
  return {std::move(scores)};
}

}  // namespace shardwell
