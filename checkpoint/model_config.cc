#include "checkpoint/model_config.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"
#include "checkpoint/rope.h"

namespace shardwell {
namespace {

enum class Bias : uint8_t { kNever, kQkvOnly, kFromConfig };
enum class Window : uint8_t { kNever, kEveryLayer, kPerLayer };

// What transformers' class for the family does, and the defaults it gives to absent fields.
struct Family {
  std::string_view model_type;
  std::string_view architecture;
  Bias attention_bias = Bias::kNever;
  bool reads_mlp_bias = false;
  bool qk_norm = false;
  Window window = Window::kNever;
  int default_kv_heads = 0;  // 0: as many as there are query heads.
  int default_head_dim = 0;  // 0: hidden size / heads.
  int default_max_positions = 0;
};

constexpr Family kFamilies[] = {
    {.model_type = "llama",
     .architecture = "LlamaForCausalLM",
     .attention_bias = Bias::kFromConfig,
     .reads_mlp_bias = true,
     .default_max_positions = 2048},
    {.model_type = "mistral",
     .architecture = "MistralForCausalLM",
     .window = Window::kEveryLayer,
     .default_kv_heads = 8,
     .default_max_positions = 131072},
    {.model_type = "qwen2",
     .architecture = "Qwen2ForCausalLM",
     .attention_bias = Bias::kQkvOnly,
     .window = Window::kPerLayer,
     .default_kv_heads = 32,
     .default_max_positions = 32768},
    {.model_type = "qwen3",
     .architecture = "Qwen3ForCausalLM",
     .attention_bias = Bias::kFromConfig,
     .qk_norm = true,
     .window = Window::kPerLayer,
     .default_kv_heads = 32,
     .default_head_dim = 128,
     .default_max_positions = 32768},
};

constexpr int kMaxLayers = 1024;
constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadDim = 512;
constexpr int kMaxWidth = 1 << 18;
constexpr int kMaxVocab = 1 << 21;
constexpr int kMaxPositions = 1 << 24;  // Positions are exact in a float up to here.

absl::StatusOr<const Family*> FindFamily(const Json& json) {
  std::string model_type;
  RETURN_IF_ERROR(RequireField(json, "model_type", &model_type));
  const auto* family = std::ranges::find(kFamilies, model_type, &Family::model_type);
  const Json* architectures = Find(json, "architectures");
  if (family != std::end(kFamilies) &&
      (architectures == nullptr || *architectures == Json::array({family->architecture}))) {
    return family;
  }
  const auto name = [](std::string* out, const Family& f) { out->append(f.architecture); };
  return Invalid("architecture ", architectures != nullptr ? DumpJson(*architectures) + " " : "",
                 "of model type `", model_type, "` is not supported; use one of ",
                 absl::StrJoin(kFamilies, ", ", name));
}

absl::Status RefuseUnknownComponents(const Json& json) {
  for (const char* key : {"quantization_config", "quantization", "compression_config"}) {
    const Json* quantization = Find(json, key);
    if (quantization == nullptr) continue;
    const Json* method = Find(*quantization, "quant_method");
    return Invalid("quantisation ", DumpJson(method != nullptr ? *method : Json(key)),
                   " is not supported; use a bfloat16, float16 or float32 checkpoint");
  }
  std::string activation = "silu";
  RETURN_IF_ERROR(ReadField(json, "hidden_act", &activation));
  if (activation != "silu" && activation != "swish") {
    return Invalid("activation `", activation, "` is not supported; only silu is");
  }
  if (Find(json, "dual_chunk_attention_config") != nullptr) {
    return Invalid(
        "`dual_chunk_attention_config` is not supported; remove it to use plain attention");
  }
  return absl::OkStatus();
}

// Reads a size in [1, max]. `*out` holds the default, or 0 if the field is required.
absl::Status ReadSize(const Json& json, std::string_view key, int max, int* out) {
  RETURN_IF_ERROR(*out == 0 ? RequireField(json, key, out) : ReadField(json, key, out));
  if (*out < 1 || *out > max) return Invalid("`", key, "` is ", *out, "; it must be 1 to ", max);
  return absl::OkStatus();
}

absl::Status ReadShape(const Json& json, const Family& family, ModelConfig& config) {
  RETURN_IF_ERROR(ReadSize(json, "vocab_size", kMaxVocab, &config.vocab_size));
  RETURN_IF_ERROR(ReadSize(json, "hidden_size", kMaxWidth, &config.hidden_size));
  RETURN_IF_ERROR(ReadSize(json, "intermediate_size", kMaxWidth, &config.intermediate_size));
  RETURN_IF_ERROR(ReadSize(json, "num_attention_heads", kMaxHeads, &config.num_heads));
  // An explicit null means the query heads' count, whatever the family's default is.
  const bool kv_default = family.default_kv_heads != 0 && !json.contains("num_key_value_heads");
  config.num_kv_heads = kv_default ? family.default_kv_heads : config.num_heads;
  RETURN_IF_ERROR(ReadSize(json, "num_key_value_heads", kMaxHeads, &config.num_kv_heads));
  if (config.num_heads % config.num_kv_heads != 0) {
    return Invalid("`num_attention_heads` (", config.num_heads,
                   ") must be a multiple of `num_key_value_heads` (", config.num_kv_heads, ")");
  }
  config.head_dim = family.default_head_dim != 0 ? family.default_head_dim
                                                 : config.hidden_size / config.num_heads;
  RETURN_IF_ERROR(ReadSize(json, "head_dim", kMaxHeadDim, &config.head_dim));
  if (config.head_dim % 2 != 0) return Invalid("`head_dim` must be even, not ", config.head_dim);
  config.max_positions = family.default_max_positions;
  return ReadSize(json, "max_position_embeddings", kMaxPositions, &config.max_positions);
}

absl::Status ReadLayers(const Json& json, const Family& family, ModelConfig& config) {
  int count = 0;
  RETURN_IF_ERROR(ReadSize(json, "num_hidden_layers", kMaxLayers, &count));
  config.layers.resize(count);
  if (family.window == Window::kNever) return absl::OkStatus();

  bool sliding = family.window == Window::kEveryLayer;
  int first_sliding = 0;
  if (family.window == Window::kPerLayer) {
    first_sliding = 28;
    RETURN_IF_ERROR(ReadField(json, "use_sliding_window", &sliding));
    RETURN_IF_ERROR(ReadField(json, "max_window_layers", &first_sliding));
  }
  int window = 0;
  if (sliding && !(json.contains("sliding_window") && json["sliding_window"].is_null())) {
    window = 4096;
    RETURN_IF_ERROR(ReadSize(json, "sliding_window", kMaxPositions, &window));
  }
  const Json* types = Find(json, "layer_types");
  if (types != nullptr && (!types->is_array() || types->size() != count)) {
    return Invalid("`layer_types` must list all ", count, " layers");
  }
  for (int i = 0; i < count; ++i) {
    bool slides = i >= first_sliding;
    if (types != nullptr) {
      const Json& type = (*types)[i];
      slides = type == "sliding_attention";
      if (!slides && type != "full_attention") {
        return Invalid("layer type ", DumpJson(type), " is not supported");
      }
    }
    config.layers[i].sliding_window = slides ? window : 0;
  }
  return absl::OkStatus();
}

absl::Status ReadOptions(const Json& json, const Family& family, ModelConfig& config) {
  RETURN_IF_ERROR(ReadField(json, "rms_norm_eps", &config.norm_epsilon));
  if (config.norm_epsilon <= 0) return Invalid("`rms_norm_eps` must be above 0");
  RETURN_IF_ERROR(ReadField(json, "tie_word_embeddings", &config.tied_embeddings));
  if (family.attention_bias == Bias::kFromConfig) {
    RETURN_IF_ERROR(ReadField(json, "attention_bias", &config.output_bias));
  }
  config.qkv_bias = config.output_bias || family.attention_bias == Bias::kQkvOnly;
  if (family.reads_mlp_bias) RETURN_IF_ERROR(ReadField(json, "mlp_bias", &config.mlp_bias));
  config.qk_norm = family.qk_norm;

  std::string dtype_name = "bfloat16";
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
  ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  ASSIGN_OR_RETURN(const Family* family, FindFamily(json));
  RETURN_IF_ERROR(RefuseUnknownComponents(json));
  ModelConfig config{.model_type = std::string(family->model_type)};
  RETURN_IF_ERROR(ReadShape(json, *family, config));
  RETURN_IF_ERROR(ReadLayers(json, *family, config));
  RETURN_IF_ERROR(ReadOptions(json, *family, config));
  RETURN_IF_ERROR(ReadRope(json, config));
  config.max_positions = std::min(config.max_positions, kMaxPositions);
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
       std::pair(config.intermediate_size, "MLP units"), std::pair(config.vocab_size, "tokens")},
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
  add("num_kv_heads", config.num_kv_heads);
  add("head_dim", config.head_dim);
  add("norm_epsilon", config.norm_epsilon);
  add("qkv_bias", config.qkv_bias);
  add("output_bias", config.output_bias);
  add("mlp_bias", config.mlp_bias);
  add("qk_norm", config.qk_norm);
  add("tied_embeddings", config.tied_embeddings);
  add("rope_amplitude", config.rope.amplitude);
  for (float frequency : config.rope.inverse_frequencies) add("rope_frequency", frequency);
  for (const LayerConfig& layer : config.layers) {
    add("layout", layer.layout());
    add("sliding_window", layer.sliding_window);
  }
  return hash.Finish();
}

}  // namespace shardwell
