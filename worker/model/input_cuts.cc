#include "worker/model/input_cuts.h"

#include <algorithm>

namespace shardwell {
namespace {

// An MLP must have a group for each of this many ranks, or for each head if there are fewer.
constexpr int kMostRanksInPractice = 32;

// GPTQ packs several inputs into a word, so it counts as having groups even with a scale for each
// row.
bool HasGroups(const QuantizationConfig& quantization) {
  if (quantization.method == QuantizationConfig::Method::kGptq) return true;
  return std::ranges::any_of(quantization.schemes, [](const QuantizationScheme& scheme) {
    return scheme.block_cols > 0 || Encoding{.values = scheme.values}.value_bits() == 4;
  });
}

}  // namespace

InputCuts InputCutsOf(const ModelConfig& config, Rounding rounding) {
  const QuantizationConfig& of_mtp = config.mtp ? config.mtp->quantization : config.quantization;
  if (rounding != Rounding::kInt4 && !HasGroups(config.quantization) && !HasGroups(of_mtp)) {
    return InputCuts::kAnywhere;
  }
  if (config.quantization.scatters_groups || of_mtp.scatters_groups) return InputCuts::kNowhere;
  for (const AttentionConfig& attention : config.attention) {
    if (attention.head_dim % kMinGroupSize != 0) return InputCuts::kNowhere;
  }
  if (config.delta_net && config.delta_net->value_dim % kMinGroupSize != 0) {
    return InputCuts::kNowhere;
  }
  const int narrowest = kMinGroupSize * std::min(config.num_heads, kMostRanksInPractice);
  for (const int width :
       {config.intermediate_size, config.expert_size, config.shared_expert_size}) {
    if (width % kMinGroupSize != 0 || (width > 0 && width < narrowest)) return InputCuts::kNowhere;
  }
  return InputCuts::kBetweenGroups;
}

}  // namespace shardwell
