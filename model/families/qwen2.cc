// Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values.
#include "base/json.h"
#include "base/status.h"
#include "model/families/family.h"
#include "model/read_attention.h"
#include "model/read_fields.h"

namespace shardwell {
namespace {

absl::Status ReadQwen2(const Json& json, ModelConfig& config) {
  config.max_positions = 32768;
  config.qkv_bias = true;
  RETURN_IF_ERROR(ReadCommonFields(json, config));
  int first_sliding_layer = 28;
  RETURN_IF_ERROR(ReadField(json, "max_window_layers", &first_sliding_layer));
  ASSIGN_OR_RETURN(const SlidingLayers sliding,
                   ReadOptionalSlidingLayers(json, first_sliding_layer, config));
  return ReadUniformAttention(json, {.kv_heads = 32}, sliding, config);
}

const FamilyRegistration kQwen2({"qwen2", "Qwen2ForCausalLM", ReadQwen2});

}  // namespace
}  // namespace shardwell
