// The kinds of MLP that a config can ask of a backend.
#ifndef SHARDWELL_MODEL_MLP_H_
#define SHARDWELL_MODEL_MLP_H_

#include <cstdint>

namespace shardwell {

enum class Activation : uint8_t { kSilu, kGeluTanh };

// kGeluTanh is x * sigmoid(kGeluLinear * x + kGeluCubic * x^3).
inline constexpr float kGeluLinear = 1.5957691216057308F;
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;

inline constexpr int kMaxExperts = 512;
inline constexpr int kMaxExpertsPerToken = 32;
inline constexpr int kMaxExpertGroups = 32;

// How a token's experts follow from its router logits. Experts are ranked by score plus bias, ties
// going to the lowest, and are weighed by score alone.
struct Routing {
  int experts = 0;
  int per_token = 0;
  bool sigmoid = false;  // Scores are each logit's sigmoid, and otherwise their softmax.
  // Only experts of the `top_groups` groups whose best two rank highest may be chosen.
  int groups = 1;
  int top_groups = 1;
  bool normalize = false;  // The chosen weights sum to `scale`, and are otherwise multiplied by it.
  float scale = 1;
};

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_MLP_H_
