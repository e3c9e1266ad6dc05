// Samples a token from one row of logits on the CPU.
#ifndef SHARDWELL_KERNELS_CPU_SAMPLER_H_
#define SHARDWELL_KERNELS_CPU_SAMPLER_H_

#include <optional>
#include <span>
#include <vector>

#include "kernels/sampling.h"

namespace shardwell::cpu {

// Samples without sorting the vocabulary or taking a logarithm for each token. A Sampler holds
// scratch memory, so each thread needs its own.
class Sampler {
 public:
  // Samples or scores one token as `row` says. It may overwrite `logits`.
  Sample Run(const SampleRow& row, std::span<float> logits);

 private:
  // Adjusts the logits and chooses a token. Returns nothing if the highest adjusted logit is not
  // finite, as when every token is ruled out.
  std::optional<TokenId> Draw(const SampleRow& row, std::span<float> logits);
  // Fills kept_ with the tokens that pass top-k, top-p and min-p. `total` is the sum of weights_.
  void Filter(const SampleRow& row, std::span<const float> logits, double total);
  // Gives a sample its logprobs, from the softmax of `logits` times `scale`.
  void AddLogprobs(const SampleRow& row, std::span<const float> logits, float scale,
                   Sample& sample);

  // The logits before they were adjusted, from which raw logprobs are computed.
  std::vector<float> raw_logits_;
  // Each token's probability divided by that of the likeliest token.
  std::vector<float> weights_;
  // The tokens that passed the filters, with their logits.
  std::vector<TokenValue> kept_;
};

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_SAMPLER_H_
