// Gemma 3's text models, and the text of its multimodal ones. Most layers have a sliding window,
// and those have a RoPE of their own.
#include <cmath>
#include <string_view>

#include "base/json.h"
#include "base/status.h"
#include "model/families/family.h"
#include "model/read_attention.h"
#include "model/read_fields.h"
#include "model/rope.h"

namespace shardwell {
namespace {

// Reads the RoPE of one type of layer. transformers saves it in `rope_parameters`. The published
// configs have its theta in the field `theta_key`, and may have `scaling` beside that.
absl::StatusOr<Rope> ReadLayerRope(const Json& json, std::string_view layer_type,
                                   std::string_view theta_key, const Json& scaling,
                                   RopeRequest request) {
  RETURN_IF_ERROR(ReadField(json, theta_key, &request.default_theta));
  JsonObject parameters;
  for (const Json* source :
       {&MemberOrNull(MemberOrNull(json, "rope_parameters"), layer_type), &scaling}) {
    if (!source->is_null() && !source->is_object()) {
      return Invalid("the RoPE parameters must be a JSON object");
    }
    for (const auto& [key, value] : SortedMembers(*source)) parameters[key] = *value;
  }
  return ReadRopeParameters(parameters, request);
}

absl::Status ReadAttention(const Json& json, ModelConfig& config) {
  config.score_scale_dim = 256;
  RETURN_IF_ERROR(ReadField(json, "query_pre_attn_scalar", &config.score_scale_dim));
  if (config.score_scale_dim <= 0) return Invalid("`query_pre_attn_scalar` must be above 0");

  int pattern = 6;  // Of each run of so many layers, the last sees the whole context.
  RETURN_IF_ERROR(ReadSize(json, "sliding_window_pattern", kMaxLayers, &pattern));
  SlidingLayers sliding{.window = 4096};
  for (int i = 0; i < config.layers.size(); ++i) sliding.slides.push_back((i + 1) % pattern != 0);
  ASSIGN_OR_RETURN(sliding, ReadSlidingLayers(json, sliding));
  if (sliding.window == 0) return Invalid("`sliding_window` must not be null");

  ASSIGN_OR_RETURN(AttentionConfig full, ReadHeads(json, {.kv_heads = 4, .head_dim = 256}, config));
  AttentionConfig windowed = full;
  RopeRequest request{.head_dim = full.head_dim, .max_positions = config.max_positions};
  ASSIGN_OR_RETURN(windowed.rope, ReadLayerRope(json, "sliding_attention", "rope_local_base_freq",
                                                /*scaling=*/nullptr, request));
  request.default_theta = 1e6F;
  ASSIGN_OR_RETURN(full.rope, ReadLayerRope(json, "full_attention", "rope_theta",
                                            MemberOrNull(json, "rope_scaling"), request));
  SetAttention(full, windowed, sliding, config);
  return ReadAttentionBias(json, config);
}

absl::Status ReadText(const Json& json, ModelConfig& config) {
  if (Find(json, "attn_logit_softcapping") != nullptr) {
    return Invalid("`attn_logit_softcapping` is not supported; Gemma 3 is published without it");
  }
  config.tensors.mixer_output_norm = "post_attention_layernorm";
  config.tensors.feed_forward_norm = "pre_feedforward_layernorm";
  config.tensors.feed_forward_output_norm = "post_feedforward_layernorm";
  config.overflows_float16 = true;
  config.norms_outputs = true;
  config.norm_weight_offset = 1;
  config.qk_norm = true;
  config.tied_embeddings = true;
  config.gating.activation = Activation::kGeluTanh;
  // The published multimodal configs leave out every field that has its default, even these sizes.
  config.vocab_size = 262208;
  config.hidden_size = 2304;
  config.intermediate_size = 9216;
  config.num_heads = 8;
  config.layers.resize(26);
  config.max_positions = 131072;
  RETURN_IF_ERROR(ReadCommonFields(json, config, "hidden_activation"));
  config.embedding_scale = static_cast<float>(std::sqrt(config.hidden_size));
  RETURN_IF_ERROR(ReadLogitCap(json, config));
  return ReadAttention(json, config);
}

absl::Status ReadMultimodal(const Json& json, ModelConfig& config) {
  // The published checkpoints have the first form, and some fine-tunes the second.
  config.tensors.roots = {{"language_model.model.", "language_model.lm_head"},
                          {"model.language_model.", "lm_head"}};
  config.tensors.other_modalities = {"vision_tower", "multi_modal_projector"};
  RETURN_IF_ERROR(ReadText(json, config));
  config.logit_cap = 0;  // transformers' multimodal class ignores `final_logit_softcapping`.
  return absl::OkStatus();
}

const FamilyRegistration kText({"gemma3_text", "Gemma3ForCausalLM", ReadText});
const FamilyRegistration kMultimodal({"gemma3", "Gemma3ForConditionalGeneration", ReadMultimodal,
                                      /*multimodal=*/true});

}  // namespace
}  // namespace shardwell
