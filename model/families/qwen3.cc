// Qwen3, dense and with experts: Llama with an RMS norm on each query and key head.
#include <algorithm>

#include "base/json.h"
#include "base/status.h"
#include "model/families/family.h"
#include "model/read_attention.h"
#include "model/read_fields.h"

namespace shardwell {
namespace {

absl::Status ReadSharedFields(const Json& json, ModelConfig& config) {
  config.max_positions = 32768;
  config.qk_norm = true;
  RETURN_IF_ERROR(ReadCommonFields(json, config));
  return ReadAttentionBias(json, config);
}

absl::Status ReadQwen3(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadSharedFields(json, config));
  int first_sliding_layer = 28;
  RETURN_IF_ERROR(ReadField(json, "max_window_layers", &first_sliding_layer));
  ASSIGN_OR_RETURN(const SlidingLayers sliding,
                   ReadOptionalSlidingLayers(json, first_sliding_layer, config));
  return ReadUniformAttention(json, {.kv_heads = 32, .head_dim = 128}, sliding, config);
}

// Every `decoder_sparse_step`th layer has experts, unless `mlp_only_layers` lists it.
absl::Status ReadLayersWithExperts(const Json& json, ModelConfig& config) {
  int step = 1;
  RETURN_IF_ERROR(ReadSize(json, "decoder_sparse_step", kMaxLayers, &step));
  const Json& dense = MemberOrNull(json, "mlp_only_layers");
  const auto is_integer = [](const Json& value) { return value.is_int64() || value.is_uint64(); };
  if (!dense.is_null() && !(dense.is_array() && std::ranges::all_of(AsList(dense), is_integer))) {
    return Invalid("`mlp_only_layers` must be a list of numbers of layers");
  }
  for (int i = 0; i < config.layers.size(); ++i) {
    config.layers[i].has_experts =
        (i + 1) % step == 0 && std::ranges::count(AsList(dense), Json(i)) == 0;
  }
  return absl::OkStatus();
}

absl::Status ReadQwen3Moe(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadSharedFields(json, config));
  ASSIGN_OR_RETURN(const SlidingLayers sliding,
                   ReadOptionalSlidingLayers(json, /*first_sliding_layer=*/0, config));
  RETURN_IF_ERROR(ReadUniformAttention(json, {.kv_heads = 4}, sliding, config));
  config.routing = {.experts = 128, .per_token = 8};
  config.expert_size = 768;
  RETURN_IF_ERROR(ReadExperts(json, "num_experts", config));
  return ReadLayersWithExperts(json, config);
}

const FamilyRegistration kQwen3({"qwen3", "Qwen3ForCausalLM", ReadQwen3});
const FamilyRegistration kQwen3Moe({"qwen3_moe", "Qwen3MoeForCausalLM", ReadQwen3Moe});

}  // namespace
}  // namespace shardwell
