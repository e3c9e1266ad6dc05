// Llama, and the many models that are saved as Llama, such as SmolLM2.
#include "base/json.h"
#include "base/status.h"
#include "model/families/family.h"
#include "model/read_attention.h"
#include "model/read_fields.h"

namespace shardwell {
namespace {

absl::Status ReadLlama(const Json& json, ModelConfig& config) {
  config.max_positions = 2048;
  RETURN_IF_ERROR(ReadCommonFields(json, config));
  RETURN_IF_ERROR(ReadAttentionBias(json, config));
  RETURN_IF_ERROR(ReadField(json, "mlp_bias", &config.mlp_bias));
  return ReadUniformAttention(json, AttentionDefaults(), SlidingLayers(), config);
}

const FamilyRegistration kLlama({"llama", "LlamaForCausalLM", ReadLlama});

}  // namespace
}  // namespace shardwell
