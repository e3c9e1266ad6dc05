// Mistral: Llama without biases, and with a sliding window in every layer unless that is null.
// Mistral Small 3.1 and 3.2 have such a model beside a vision tower.
#include <string>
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

absl::Status ReadMultimodal(const Json& json, ModelConfig& config) {
  std::string text_type = "mistral";
  RETURN_IF_ERROR(ReadField(json, "model_type", &text_type));
  if (text_type != "mistral") {
    return Invalid("a `text_config` of model type `", text_type,
                   "` is not supported; only mistral is");
  }
  // The published checkpoints have the first form, and some fine-tunes the second.
  config.tensors.roots = {{"language_model.model.", "language_model.lm_head"},
                          {"model.language_model.", "lm_head"}};
  config.tensors.other_modalities = {"vision_tower", "multi_modal_projector"};
  config.tied_embeddings = true;
  return ReadMistral(json, config);
}

const FamilyRegistration kMistral({.model_type = "mistral",
                                   .architecture = "MistralForCausalLM",
                                   .read = ReadMistral,
                                   .uses_tokenizer_class = false});
const FamilyRegistration kMultimodal({.model_type = "mistral3",
                                      .architecture = "Mistral3ForConditionalGeneration",
                                      .read = ReadMultimodal,
                                      .multimodal = true,
                                      .uses_tokenizer_class = false});

}  // namespace
}  // namespace shardwell
