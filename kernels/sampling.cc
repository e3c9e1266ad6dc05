// Adjusts logits in host memory before a token is sampled.
#include "kernels/sampling.h"

#include <cstddef>
#include <limits>

namespace shardwell {

void AdjustLogits(const SampleRow& row, float* logits) {
  for (size_t i = 0; i < row.bias_tokens.size(); ++i) {
    logits[row.bias_tokens[i]] += row.bias_values[i];
  }
  for (const auto [token, output_count] : row.seen) {
    float& logit = logits[token];
    logit = logit > 0 ? logit / row.repetition_penalty : logit * row.repetition_penalty;
    if (output_count > 0) {
      logit -= row.presence_penalty + row.frequency_penalty * static_cast<float>(output_count);
    }
  }
  constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
  for (TokenId token : row.banned) logits[token] = kMinusInfinity;
  if (row.allowed.empty()) return;
  for (TokenId token = 0; token < row.vocab; ++token) {
    const bool is_allowed = ((row.allowed[token / 8] >> (token % 8)) & 1) != 0;
    if (!is_allowed) logits[token] = kMinusInfinity;
  }
}

}  // namespace shardwell
