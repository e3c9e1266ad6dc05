// config.json, mapped onto the one decoder that shardwell has. Families differ only in this data.
#ifndef SHARDWELL_MODEL_MODEL_CONFIG_H_
#define SHARDWELL_MODEL_MODEL_CONFIG_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/dtype.h"
#include "base/sha256.h"
#include "base/types.h"
#include "model/cache_layout.h"
#include "model/layer_class.h"
#include "model/mlp.h"

namespace shardwell {

// Rotary position embedding, with any scaling already applied. Dimension i of a head pairs with
// i + distance, and turns by position * inverse_frequencies[i]. Those without a frequency stay.
struct Rope {
  std::vector<float> inverse_frequencies;
  int distance = 0;
  float amplitude = 1;    // Multiplies the cosines and sines (YaRN).
  int max_positions = 0;  // That the scaling reaches, if it says.
};

// The attention of one class of layers.
struct AttentionConfig {
  int kv_heads = 0;
  int head_dim = 0;
  int window = 0;  // Tokens a query sees, itself included; 0 for all.
  AttentionProjection projection = AttentionProjection::kFull;
  Rope rope;
  std::vector<int> layers;  // Their numbers in the model.

  CacheLayout layout() const { return LayoutFor(projection); }
};

struct LayerConfig {
  LayerClass layer_class = LayerClass::kFull;
  int index = 0;        // Within its class.
  bool routed = false;  // Its MLP is a mixture of experts.
};

struct ModelConfig {
  std::string model_type;
  std::string tensor_prefix = "model.";
  bool text_only_part = false;  // The checkpoint also has vision or audio, which is left out.
  int vocab_size = 0;
  int hidden_size = 0;
  int intermediate_size = 0;
  int num_heads = 0;
  int max_positions = 0;
  float norm_epsilon = 1e-6F;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  bool norms_values = false;
  bool scales_scores = true;   // By 1 / sqrt(head_dim).
  bool norms_outputs = false;  // Of attention and of the MLP. Such a layer also has a scalar.
  bool tied_embeddings = false;
  Activation activation = Activation::kSilu;
  float embedding_scale = 1;
  float logit_cap = 0;         // 0 for none.
  DType dtype = DType::kBF16;  // As declared. Each tensor's own header decides how it is read.
  std::vector<LayerConfig> layers;
  ByClass<AttentionConfig> attention;

  Routing routing;  // With no experts in a dense model.
  int expert_size = 0;
  int shared_expert_size = 0;

  int mtp_layers = 0;  // That the checkpoint says it has, after its others.
  // From AddMtpHead. With no draft tokens, the head may draft any.
  std::optional<LayerConfig> mtp_layer;
  std::vector<TokenId> draft_tokens;

  bool Has(LayerClass layer_class) const { return !attention[layer_class].layers.empty(); }
};

inline constexpr size_t kMaxConfigBytes = size_t{1} << 20;

// Refuses, by name, any architecture, component or quantisation that it does not know.
absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view json);

// Any size is allowed that leaves each rank some of every split tensor.
absl::Status CheckTensorParallelSize(const ModelConfig& config, int size);

// Covers every field that decides what a model computes, and nothing of how the file spelt it, or
// of a head.
Digest DigestOf(const ModelConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_MODEL_CONFIG_H_
