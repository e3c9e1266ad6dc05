// Reads the fields of config.json that describe attention: its heads, and which layers have a
// sliding window. All of these functions come after ReadCommonFields.
#ifndef SHARDWELL_MODEL_READ_ATTENTION_H_
#define SHARDWELL_MODEL_READ_ATTENTION_H_

#include <vector>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"
#include "model/model_config.h"

namespace shardwell {

// What a family's class in transformers takes for absent fields.
struct AttentionDefaults {
  int kv_heads = 0;        // Zero means as many as there are query heads.
  int head_dim = 0;        // Zero means the hidden size divided by the query heads.
  float rotary_share = 1;  // As in RopeRequest.
};

// Which layers of a model have a sliding window. By default none has.
struct SlidingLayers {
  int window = 0;            // If this is zero, no layer slides, whatever `slides` says.
  std::vector<bool> slides;  // It has an entry for each layer.
};

// Returns an AttentionConfig that has only its number of KV heads and their size.
absl::StatusOr<AttentionConfig> ReadHeads(const Json& json, const AttentionDefaults& defaults,
                                          const ModelConfig& config);
// Replaces those two sizes of `attention` with any that `json` gives.
absl::Status OverrideHeads(const Json& json, const ModelConfig& config, AttentionConfig& attention);

// Reads `sliding_window`, of which null means none, and `layer_types`, which says which layers
// slide. `defaults` stands in for whichever is absent.
absl::StatusOr<SlidingLayers> ReadSlidingLayers(const Json& json, SlidingLayers defaults);
// The same for a family in which no layer slides unless `use_sliding_window` is true. Without
// `layer_types`, the layers from `first_sliding_layer` on then slide.
absl::StatusOr<SlidingLayers> ReadOptionalSlidingLayers(const Json& json, int first_sliding_layer,
                                                        const ModelConfig& config);

// Sorts the layers that are not recurrent into cache classes, and fills in config.attention. The
// layers that slide attend like `windowed`, and the others like `full`.
void SetAttention(const AttentionConfig& full, AttentionConfig windowed,
                  const SlidingLayers& sliding, ModelConfig& config);

// Does all of the above for a model whose layers have the same heads and the same RoPE.
absl::Status ReadUniformAttention(const Json& json, const AttentionDefaults& defaults,
                                  const SlidingLayers& sliding, ModelConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_READ_ATTENTION_H_
