#include "model/model_config.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "base/json.h"
#include "base/status.h"
#include "model/families/family.h"

namespace shardwell {
namespace {

constexpr int kMaxVocab = 1 << 21;

absl::Status RefuseUnknownComponents(const Json& json) {
  for (const char* key : {"quantization_config", "quantization", "compression_config"}) {
    const Json* quantization = Find(json, key);
    if (quantization == nullptr) continue;
    const Json* method = Find(*quantization, "quant_method");
    return Invalid("quantisation ", DumpJson(method != nullptr ? *method : Json(key)),
                   " is not supported; use a bfloat16, float16 or float32 checkpoint, and for 8 "
                   "bits --quantization int8");
  }
  if (Find(json, "dual_chunk_attention_config") != nullptr) {
    return Invalid(
        "`dual_chunk_attention_config` is not supported; remove it to use plain attention");
  }
  return absl::OkStatus();
}

absl::Status ReadShape(const Json& json, const Family& family, ModelConfig& config) {
  RETURN_IF_ERROR(ReadSize(json, "vocab_size", kMaxVocab, &config.vocab_size));
  RETURN_IF_ERROR(ReadSize(json, "hidden_size", kMaxWidth, &config.hidden_size));
  RETURN_IF_ERROR(ReadSize(json, "intermediate_size", kMaxWidth, &config.intermediate_size));
  RETURN_IF_ERROR(ReadSize(json, "num_attention_heads", kMaxHeads, &config.num_heads));
  int layers = 0;
  RETURN_IF_ERROR(ReadSize(json, "num_hidden_layers", kMaxLayers, &layers));
  config.layers.resize(layers);
  config.mtp_layers = family.default_mtp_layers;
  for (const char* key : {"num_mtp_layers", "num_nextn_predict_layers"}) {
    RETURN_IF_ERROR(ReadField(json, key, &config.mtp_layers));
    if (config.mtp_layers < 0 || config.mtp_layers > kMaxLayers)
      return Invalid("`", key, "` must be 0 to ", kMaxLayers);
  }
  config.max_positions = family.default_max_positions;
  return ReadSize(json, "max_position_embeddings", kMaxPositions, &config.max_positions);
}

absl::Status ReadGemma(const Json& json, const Family& family, ModelConfig& config) {
  int layer_inputs = family.default_layer_inputs;
  int shared_layers = 0;
  bool experts = false;
  std::string bidirectional;
  if (HasMember(json, "hidden_size_per_layer_input")) layer_inputs = 0;
  RETURN_IF_ERROR(ReadField(json, "hidden_size_per_layer_input", &layer_inputs));
  RETURN_IF_ERROR(ReadField(json, "num_kv_shared_layers", &shared_layers));
  RETURN_IF_ERROR(ReadField(json, "enable_moe_block", &experts));
  RETURN_IF_ERROR(ReadField(json, "use_bidirectional_attention", &bidirectional));
  for (const auto& [key, used] : {std::pair("hidden_size_per_layer_input", layer_inputs != 0),
                                  {"num_kv_shared_layers", shared_layers != 0},
                                  {"enable_moe_block", experts},
                                  {"use_bidirectional_attention", bidirectional == "all"}}) {
    if (used) return Invalid("`", key, "` is not supported; of Gemma 4, the dense 12B and 31B are");
  }
  RETURN_IF_ERROR(ReadField(json, "final_logit_softcapping", &config.logit_cap));
  if (config.logit_cap < 0) return Invalid("`final_logit_softcapping` must be above 0");
  config.norms_values = config.norms_outputs = config.tied_embeddings = true;
  config.scales_scores = false;
  config.embedding_scale = static_cast<float>(std::sqrt(config.hidden_size));
  return absl::OkStatus();
}

absl::Status ReadOptions(const Json& json, const Family& family, ModelConfig& config) {
  std::string activation = family.gemma ? "gelu_pytorch_tanh" : "silu";
  RETURN_IF_ERROR(ReadField(json, family.gemma ? "hidden_activation" : "hidden_act", &activation));
  if (activation == "gelu_pytorch_tanh") {
    config.activation = Activation::kGeluTanh;
  } else if (activation != "silu" && activation != "swish") {
    return Invalid("activation `", activation,
                   "` is not supported; only silu and gelu_pytorch_tanh are");
  }
  config.norm_epsilon = family.default_epsilon;
  RETURN_IF_ERROR(ReadField(json, "rms_norm_eps", &config.norm_epsilon));
  if (config.norm_epsilon <= 0) return Invalid("`rms_norm_eps` must be above 0");
  config.qkv_bias = family.attention_bias == Bias::kQkvOnly;
  if (family.attention_bias == Bias::kFromConfig || family.attention_bias == Bias::kQkvFromConfig) {
    RETURN_IF_ERROR(ReadField(json, "attention_bias", &config.qkv_bias));
  }
  config.output_bias = config.qkv_bias && family.attention_bias == Bias::kFromConfig;
  if (family.reads_mlp_bias) RETURN_IF_ERROR(ReadField(json, "mlp_bias", &config.mlp_bias));
  config.qk_norm = family.qk_norm;
  return family.reads_qk_norm ? ReadField(json, "use_qk_norm", &config.qk_norm) : absl::OkStatus();
}

// What a config that nests another may say in its place.
absl::Status ReadStorage(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadField(json, "tie_word_embeddings", &config.tied_embeddings));
  std::string dtype_name(DTypeName(config.dtype));
  RETURN_IF_ERROR(ReadField(json, "torch_dtype", &dtype_name));
  RETURN_IF_ERROR(ReadField(json, "dtype", &dtype_name));
  const std::optional<DType> dtype = ParseDType(dtype_name);
  if (!dtype) {
    return Invalid("dtype `", dtype_name, "` is not supported; use bfloat16, float16 or float32");
  }
  config.dtype = *dtype;
  return absl::OkStatus();
}

absl::StatusOr<ModelConfig> Parse(std::string_view text) {
  ASSIGN_OR_RETURN(const Json outer, ParseJson(text));
  ASSIGN_OR_RETURN(const Family* family, FindFamily(outer));
  ModelConfig config{.model_type = std::string(outer.at("model_type").as_string())};
  config.text_only_part = config.model_type == family->outer_type;
  if (config.text_only_part) config.tensor_prefix += "language_model.";
  const Json* json = config.text_only_part ? Find(outer, "text_config") : &outer;
  if (json == nullptr || !json->is_object()) return Invalid("`text_config` is missing");
  RETURN_IF_ERROR(RefuseUnknownComponents(outer));
  RETURN_IF_ERROR(ReadShape(*json, *family, config));
  if (family->gemma) RETURN_IF_ERROR(ReadGemma(*json, *family, config));
  RETURN_IF_ERROR(ReadAttention(*json, *family, config));
  RETURN_IF_ERROR(ReadExperts(*json, *family, config));
  RETURN_IF_ERROR(ReadOptions(*json, *family, config));
  for (const Json* source : {json, &outer}) RETURN_IF_ERROR(ReadStorage(*source, config));
  return config;
}

}  // namespace

absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view json) {
  absl::StatusOr<ModelConfig> config = Parse(json);
  if (!config.ok()) return Annotate(config.status(), "config.json");
  return config;
}

absl::Status CheckTensorParallelSize(const ModelConfig& config, int size) {
  const auto [most, what] = std::min(
      {std::pair(config.num_heads, "attention heads"),
       std::pair(config.intermediate_size, "MLP units"),
       std::pair(config.expert_size > 0 ? config.expert_size : kMaxWidth, "units of an expert"),
       std::pair(config.vocab_size, "tokens")},
      [](auto a, auto b) { return a.first < b.first; });
  if (size >= 1 && size <= most) return absl::OkStatus();
  return Invalid("--tensor-parallel-size ", size, " exceeds the model's ", most, " ", what,
                 "; use 1 to ", most);
}

Digest DigestOf(const ModelConfig& config) {
  Sha256 hash;
  const auto add = [&hash](std::string_view tag, const auto& value) {
    hash.Field(tag, {reinterpret_cast<const char*>(&value), sizeof(value)});
  };
  add("vocab_size", config.vocab_size);
  add("hidden_size", config.hidden_size);
  add("intermediate_size", config.intermediate_size);
  add("num_heads", config.num_heads);

  add("norm_epsilon", config.norm_epsilon);
  add("qkv_bias", config.qkv_bias);
  add("output_bias", config.output_bias);
  add("mlp_bias", config.mlp_bias);
  add("qk_norm", config.qk_norm);
  add("tied_embeddings", config.tied_embeddings);
  add("norms_values", config.norms_values);
  add("scales_scores", config.scales_scores);
  add("norms_outputs", config.norms_outputs);
  add("activation", config.activation);
  add("embedding_scale", config.embedding_scale);
  add("logit_cap", config.logit_cap);
  const Routing& routing = config.routing;
  for (int value : {routing.experts, routing.per_token, routing.groups, routing.top_groups,
                    config.expert_size, config.shared_expert_size}) {
    add("experts", value);
  }
  add("sigmoid", routing.sigmoid);
  add("normalize", routing.normalize);
  add("routed_scale", routing.scale);
  for (const LayerClass layer_class : {LayerClass::kFull, LayerClass::kWindow}) {
    const AttentionConfig& attention = config.attention[layer_class];
    add("kv_heads", attention.kv_heads);
    add("head_dim", attention.head_dim);
    add("window", attention.window);
    add("layout", attention.layout());
    add("rope_distance", attention.rope.distance);
    add("rope_amplitude", attention.rope.amplitude);
    for (float frequency : attention.rope.inverse_frequencies) add("rope_frequency", frequency);
  }
  for (const LayerConfig& layer : config.layers) {
    add("class", layer.layer_class);
    add("routed", layer.routed);
  }
  return hash.Finish();
}

}  // namespace shardwell
