// Frequencies are rounded to float at the steps where transformers rounds them: one unit in the
// last place, times a position in the thousands, already shows in the logits.
#include "checkpoint/rope.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <string>

#include "base/status.h"

namespace shardwell {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

struct RopeInputs {
  const Json& parameters;
  float theta = 10000;
  int original_positions = 0;
};

absl::StatusOr<float> Positive(const Json& json, std::string_view key) {
  float value = 0;
  RETURN_IF_ERROR(RequireField(json, key, &value));
  if (value <= 0) return Invalid("`", key, "` must be above 0");
  return value;
}

// Positions per radian, for pair `i`.
float Period(float theta, int i, int head_dim) {
  const float exponent = static_cast<float>(2 * i) / static_cast<float>(head_dim);
  return static_cast<float>(std::pow(double{theta}, double{exponent}));
}

absl::Status ScaleLinear(const RopeInputs& in, Rope& rope) {
  ASSIGN_OR_RETURN(const float factor, Positive(in.parameters, "factor"));
  for (float& frequency : rope.inverse_frequencies) frequency /= factor;
  return absl::OkStatus();
}

// Slow pairs are stretched, fast ones kept, and those between are blended.
absl::Status ScaleLlama3(const RopeInputs& in, Rope& rope) {
  ASSIGN_OR_RETURN(const float factor, Positive(in.parameters, "factor"));
  ASSIGN_OR_RETURN(const float low, Positive(in.parameters, "low_freq_factor"));
  ASSIGN_OR_RETURN(const float high, Positive(in.parameters, "high_freq_factor"));
  if (high < low) return Invalid("`high_freq_factor` must not be below `low_freq_factor`");
  for (float& frequency : rope.inverse_frequencies) {
    const float wavelength = static_cast<float>(kTurn) / frequency;
    const float turns = static_cast<float>(in.original_positions) / wavelength;
    if (turns < low) {
      frequency /= factor;
    } else if (turns < high) {
      const float kept = (turns - low) / (high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<float> YarnAmplitude(const Json& parameters, float factor) {
  const auto magnitude = [factor](double weight) {
    return factor <= 1 ? 1.0 : 0.1 * weight * std::log(double{factor}) + 1;
  };
  double numerator = 0;
  double denominator = 0;
  RETURN_IF_ERROR(ReadField(parameters, "mscale", &numerator));
  RETURN_IF_ERROR(ReadField(parameters, "mscale_all_dim", &denominator));
  const bool ratio = numerator != 0 && denominator != 0;
  auto amplitude =
      static_cast<float>(ratio ? magnitude(numerator) / magnitude(denominator) : magnitude(1));
  RETURN_IF_ERROR(ReadField(parameters, "attention_factor", &amplitude));
  return amplitude;
}

absl::Status ScaleYarn(const RopeInputs& in, ModelConfig& config) {
  float factor =
      static_cast<float>(config.max_positions) / static_cast<float>(in.original_positions);
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
  RETURN_IF_ERROR(ReadField(in.parameters, "factor", &factor));
  RETURN_IF_ERROR(ReadField(in.parameters, "beta_fast", &beta_fast));
  RETURN_IF_ERROR(ReadField(in.parameters, "beta_slow", &beta_slow));
  RETURN_IF_ERROR(ReadField(in.parameters, "truncate", &truncate));
  if (factor <= 0 || beta_fast <= 0 || beta_slow <= 0) {
    return Invalid("`factor`, `beta_fast` and `beta_slow` must be above 0");
  }
  ASSIGN_OR_RETURN(config.rope.amplitude, YarnAmplitude(in.parameters, factor));

  // The pair that makes `turns` turns over the original context.
  const auto pair_with = [&](double turns) {
    return config.head_dim * std::log(in.original_positions / (turns * kTurn)) /
           (2 * std::log(double{in.theta}));
  };
  double low = pair_with(beta_fast);
  double high = pair_with(beta_slow);
  low = std::max(truncate ? std::floor(low) : low, 0.0);
  high = std::min(truncate ? std::ceil(high) : high, config.head_dim - 1.0);
  if (low == high) high += 0.001;
  for (int i = 0; i < config.head_dim / 2; ++i) {
    const float ramp =
        (static_cast<float>(i) - static_cast<float>(low)) / static_cast<float>(high - low);
    const float kept = 1 - std::clamp(ramp, 0.0F, 1.0F);
    const float stretched = 1 / (factor * Period(in.theta, i, config.head_dim));
    float& frequency = config.rope.inverse_frequencies[i];
    frequency = stretched * (1 - kept) + frequency * kept;
  }
  const double extended =
      std::min<double>(double{factor} * in.original_positions, std::numeric_limits<int>::max());
  config.max_positions = std::max(config.max_positions, static_cast<int>(extended));
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadRope(const Json& json, ModelConfig& config) {
  const Json none = Json::object();
  const Json* parameters = Find(json, "rope_scaling");
  if (parameters == nullptr || parameters->empty()) parameters = Find(json, "rope_parameters");
  RopeInputs in{.parameters = parameters != nullptr ? *parameters : none,
                .original_positions = config.max_positions};
  if (!in.parameters.is_object()) return Invalid("the RoPE parameters must be a JSON object");
  for (const auto& [key, value] : in.parameters.items()) {
    if (value.is_object())
      return Invalid("RoPE parameters for `", key, "` alone are not supported");
  }

  float rotated_share = 1;
  for (const Json* source : {&json, &in.parameters}) {
    RETURN_IF_ERROR(ReadField(*source, "rope_theta", &in.theta));
    RETURN_IF_ERROR(ReadField(*source, "partial_rotary_factor", &rotated_share));
  }
  for (const Json* source : {&in.parameters, &json}) {
    RETURN_IF_ERROR(ReadField(*source, "original_max_position_embeddings", &in.original_positions));
  }
  if (rotated_share != 1) return Invalid("`partial_rotary_factor` other than 1 is not supported");
  if (in.theta <= 1) return Invalid("`rope_theta` must be above 1");
  if (in.original_positions < 1)
    return Invalid("`original_max_position_embeddings` must be above 0");

  for (int i = 0; i < config.head_dim / 2; ++i) {
    config.rope.inverse_frequencies.push_back(1 / Period(in.theta, i, config.head_dim));
  }
  std::string type = "default";
  RETURN_IF_ERROR(ReadField(in.parameters, "type", &type));
  RETURN_IF_ERROR(ReadField(in.parameters, "rope_type", &type));
  if (type == "default") return absl::OkStatus();
  if (type == "linear") return ScaleLinear(in, config.rope);
  if (type == "llama3") return ScaleLlama3(in, config.rope);
  if (type == "yarn") return ScaleYarn(in, config);
  return Invalid("RoPE type `", type, "` is not supported; use default, linear, llama3 or yarn");
}

}  // namespace shardwell
