// GLM-4.5 and its successors of the same shape. RoPE covers half of each head, experts are chosen
// from groups by sigmoid scores, every token also takes a shared expert, and the checkpoint has an
// MTP module.
#include "base/json.h"
#include "base/status.h"
#include "model/families/family.h"
#include "model/read_attention.h"
#include "model/read_fields.h"

namespace shardwell {
namespace {

constexpr int kMaxSharedExperts = 64;

absl::Status ReadExpertGroups(const Json& json, Routing& routing) {
  RETURN_IF_ERROR(ReadSize(json, "n_group", kMaxExpertGroups, &routing.groups));
  RETURN_IF_ERROR(ReadSize(json, "topk_group", routing.groups, &routing.top_groups));
  const int group_size = routing.experts / routing.groups;
  if (routing.experts % routing.groups != 0 || group_size < 2 ||
      routing.top_groups * group_size < routing.per_token) {
    return Invalid("`n_group` (", routing.groups, ") must divide the ", routing.experts,
                   " experts into groups of 2 or more, and `topk_group` of them must hold "
                   "`num_experts_per_tok`");
  }
  return absl::OkStatus();
}

absl::Status ReadGlmExperts(const Json& json, ModelConfig& config) {
  config.tensors.router_bias = "gate.e_score_correction_bias";
  config.routing = {.experts = 128, .per_token = 8, .sigmoid = true, .normalize = true};
  config.expert_size = 1408;
  RETURN_IF_ERROR(ReadExperts(json, "n_routed_experts", config));
  RETURN_IF_ERROR(ReadField(json, "routed_scaling_factor", &config.routing.scale));
  RETURN_IF_ERROR(ReadExpertGroups(json, config.routing));
  int shared_experts = 1;
  RETURN_IF_ERROR(ReadSize(json, "n_shared_experts", kMaxSharedExperts, &shared_experts));
  config.shared_expert_size = shared_experts * config.expert_size;
  int dense_layers = 1;
  RETURN_IF_ERROR(ReadField(json, "first_k_dense_replace", &dense_layers));
  for (int i = 0; i < config.layers.size(); ++i) config.layers[i].has_experts = i >= dense_layers;
  return absl::OkStatus();
}

absl::Status ReadGlm4Moe(const Json& json, ModelConfig& config) {
  config.max_positions = 131072;
  config.norm_epsilon = 1e-5F;
  config.mtp_layers = 1;
  RETURN_IF_ERROR(ReadCommonFields(json, config));
  // Here `attention_bias` leaves out the output projection.
  RETURN_IF_ERROR(ReadField(json, "attention_bias", &config.qkv_bias));
  RETURN_IF_ERROR(ReadField(json, "use_qk_norm", &config.qk_norm));
  RETURN_IF_ERROR(
      ReadUniformAttention(json, {.kv_heads = 8, .rotary_share = 0.5F}, SlidingLayers(), config));
  return ReadGlmExperts(json, config);
}

const FamilyRegistration kGlm4Moe({.model_type = "glm4_moe",
                                   .architecture = "Glm4MoeForCausalLM",
                                   .read = ReadGlm4Moe,
                                   .uses_tokenizer_class = false});

}  // namespace
}  // namespace shardwell
