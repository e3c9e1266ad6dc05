#ifndef SHARDWELL_KERNELS_CPU_SAMPLER_H_
#define SHARDWELL_KERNELS_CPU_SAMPLER_H_

#include <optional>
#include <span>
#include <vector>

#include "kernels/sampling.h"

namespace shardwell::cpu {

// Samples without sorting the vocabulary or taking a logarithm per token. Holds working memory, so
// each thread has its own.
class Sampler {
 public:
  // Overwrites `logits`.
  Sample Run(const SampleRow& row, std::span<float> logits);

 private:
  std::optional<TokenId> Draw(const SampleRow& row, std::span<float> logits);
  void Filter(const SampleRow& row, std::span<const float> logits, double total);

  std::vector<float> raw_;
  std::vector<float> weights_;  // Relative to the likeliest token's.
  std::vector<TokenValue> kept_;
};

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_SAMPLER_H_
