#include "model/families/family.h"

#include <string>

#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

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
    {.model_type = "qwen3_moe",
     .architecture = "Qwen3MoeForCausalLM",
     .attention_bias = Bias::kFromConfig,
     .qk_norm = true,
     .window = Window::kEveryLayerIfUsed,
     .experts = ExpertKind::kQwen,
     .default_kv_heads = 4,
     .default_max_positions = 32768},
    {.model_type = "glm4_moe",
     .architecture = "Glm4MoeForCausalLM",
     .attention_bias = Bias::kQkvFromConfig,
     .reads_qk_norm = true,
     .experts = ExpertKind::kGlm,
     .default_rotated_share = 0.5F,
     .default_epsilon = 1e-5F,
     .default_kv_heads = 8,
     .default_max_positions = 131072,
     .default_mtp_layers = 1},
    {.model_type = "gemma4_text",
     .architecture = "Gemma4ForCausalLM",
     .outer_type = "gemma4",
     .outer_architecture = "Gemma4ForConditionalGeneration",
     .attention_bias = Bias::kFromConfig,
     .qk_norm = true,
     .gemma = true,
     .window = Window::kFiveOfSix,
     .default_window = 512,
     .default_kv_heads = 4,
     .default_head_dim = 256,
     .default_max_positions = 131072,
     .default_layer_inputs = 256},
    {.model_type = "gemma4_unified_text",
     .architecture = "Gemma4UnifiedForCausalLM",
     .outer_type = "gemma4_unified",
     .outer_architecture = "Gemma4UnifiedForConditionalGeneration",
     .attention_bias = Bias::kFromConfig,
     .qk_norm = true,
     .gemma = true,
     .window = Window::kFiveOfSix,
     .default_window = 1024,
     .default_kv_heads = 4,
     .default_head_dim = 256,
     .default_max_positions = 262144},
};

}  // namespace

absl::StatusOr<const Family*> FindFamily(const Json& json) {
  std::string model_type;
  RETURN_IF_ERROR(RequireField(json, "model_type", &model_type));
  const Json* architectures = Find(json, "architectures");
  const auto is = [&](std::string_view type, std::string_view architecture) {
    return !type.empty() && type == model_type &&
           (architectures == nullptr || *architectures == JsonArray{architecture});
  };
  for (const Family& f : kFamilies) {
    if (is(f.model_type, f.architecture) || is(f.outer_type, f.outer_architecture)) return &f;
  }
  const auto name = [](std::string* out, const Family& f) {
    absl::StrAppend(out, f.architecture, f.outer_type.empty() ? "" : ", ", f.outer_architecture);
  };
  return Invalid("architecture ", architectures != nullptr ? DumpJson(*architectures) + " " : "",
                 "of model type `", model_type, "` is not supported; use one of ",
                 absl::StrJoin(kFamilies, ", ", name));
}

absl::Status ReadSize(const Json& json, std::string_view key, int max, int* out) {
  RETURN_IF_ERROR(*out == 0 ? RequireField(json, key, out) : ReadField(json, key, out));
  if (*out < 1 || *out > max) return Invalid("`", key, "` is ", *out, "; it must be 1 to ", max);
  return absl::OkStatus();
}

}  // namespace shardwell
