#include "model/read_fields.h"

#include <algorithm>
#include <string>

#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

absl::Status ReadActivation(const Json& json, std::string_view key, ModelConfig& config) {
  if (Find(json, key) == nullptr) return absl::OkStatus();
  std::string name;
  RETURN_IF_ERROR(ReadField(json, key, &name));
  if (name == "gelu_pytorch_tanh") {
    config.activation = Activation::kGeluTanh;
  } else if (name == "silu" || name == "swish") {
    config.activation = Activation::kSilu;
  } else {
    return Invalid("activation `", name, "` is not supported; only silu and gelu_pytorch_tanh are");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadSize(const Json& json, std::string_view key, int max, int* out) {
  RETURN_IF_ERROR(*out == 0 ? RequireField(json, key, out) : ReadField(json, key, out));
  if (*out < 1 || *out > max) return Invalid("`", key, "` is ", *out, "; it must be 1 to ", max);
  return absl::OkStatus();
}

absl::Status ReadCommonFields(const Json& json, ModelConfig& config,
                              std::string_view activation_key) {
  RETURN_IF_ERROR(ReadSize(json, "vocab_size", kMaxVocab, &config.vocab_size));
  RETURN_IF_ERROR(ReadSize(json, "hidden_size", kMaxWidth, &config.hidden_size));
  RETURN_IF_ERROR(ReadSize(json, "intermediate_size", kMaxWidth, &config.intermediate_size));
  RETURN_IF_ERROR(ReadSize(json, "num_attention_heads", kMaxHeads, &config.num_heads));
  auto layers = static_cast<int>(config.layers.size());
  RETURN_IF_ERROR(ReadSize(json, "num_hidden_layers", kMaxLayers, &layers));
  config.layers.resize(layers);
  for (const char* key : {"num_mtp_layers", "mtp_num_hidden_layers", "num_nextn_predict_layers"}) {
    RETURN_IF_ERROR(ReadField(json, key, &config.mtp_layers));
    if (config.mtp_layers < 0 || config.mtp_layers > kMaxLayers) {
      return Invalid("`", key, "` must be 0 to ", kMaxLayers);
    }
  }
  RETURN_IF_ERROR(ReadSize(json, "max_position_embeddings", kMaxPositions, &config.max_positions));
  RETURN_IF_ERROR(ReadField(json, "rms_norm_eps", &config.norm_epsilon));
  if (config.norm_epsilon <= 0) return Invalid("`rms_norm_eps` must be above 0");
  return ReadActivation(json, activation_key, config);
}

absl::Status ReadAttentionBias(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadField(json, "attention_bias", &config.qkv_bias));
  config.output_bias = config.qkv_bias;
  return absl::OkStatus();
}

absl::Status ReadLogitCap(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadField(json, "final_logit_softcapping", &config.logit_cap));
  if (config.logit_cap < 0) return Invalid("`final_logit_softcapping` must be above 0");
  return absl::OkStatus();
}

absl::Status ReadExperts(const Json& json, std::string_view count_key, ModelConfig& config) {
  Routing& routing = config.routing;
  RETURN_IF_ERROR(ReadSize(json, count_key, kMaxExperts, &routing.experts));
  RETURN_IF_ERROR(ReadSize(json, "num_local_experts", kMaxExperts, &routing.experts));
  RETURN_IF_ERROR(ReadSize(json, "num_experts_per_tok",
                           std::min(routing.experts, kMaxExpertsPerToken), &routing.per_token));
  RETURN_IF_ERROR(ReadSize(json, "moe_intermediate_size", kMaxWidth, &config.expert_size));
  return ReadField(json, "norm_topk_prob", &routing.normalize);
}

}  // namespace shardwell
