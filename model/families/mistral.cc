// Mistral: Llama without biases, and with a sliding window in every layer unless that is null.
#include <vector>

#include "base/json.h"
#include "base/status.h"
#include "model/families/family.h"
#include "model/read_attention.h"
#include "model/read_fields.h"

namespace shardwell {
namespace {

absl::Status ReadMistral(const Json& json, ModelConfig& config) {
  config.max_positions = 131072;
  RETURN_IF_ERROR(ReadCommonFields(json, config));
  const SlidingLayers all_layers{.window = 4096, .slides = std::vector(config.layers.size(), true)};
  ASSIGN_OR_RETURN(const SlidingLayers sliding, ReadSlidingLayers(json, all_layers));
  return ReadUniformAttention(json, {.kv_heads = 8}, sliding, config);
}

const FamilyRegistration kMistral({"mistral", "MistralForCausalLM", ReadMistral});

}  // namespace
}  // namespace shardwell
