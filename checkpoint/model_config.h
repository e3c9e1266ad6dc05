// config.json, mapped onto the one decoder that shardwell has. Families differ only in this data.
#ifndef SHARDWELL_CHECKPOINT_MODEL_CONFIG_H_
#define SHARDWELL_CHECKPOINT_MODEL_CONFIG_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/cache_layout.h"
#include "base/dtype.h"
#include "base/sha256.h"

namespace shardwell {

// Rotary position embedding, with any scaling already applied. Dimension i of a head pairs with
// i + head_dim / 2, and turns by position * inverse_frequencies[i].
struct Rope {
  std::vector<float> inverse_frequencies;
  float amplitude = 1;  // Multiplies the cosines and sines (YaRN).
};

struct LayerConfig {
  AttentionProjection projection = AttentionProjection::kFull;
  int sliding_window = 0;  // Tokens a query sees, itself included; 0 for all.

  CacheLayout layout() const { return LayoutFor(projection); }
};

struct ModelConfig {
  std::string model_type;
  int vocab_size = 0;
  int hidden_size = 0;
  int intermediate_size = 0;
  int num_heads = 0;
  int num_kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  float norm_epsilon = 1e-6F;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  bool tied_embeddings = false;
  DType dtype = DType::kBF16;  // As declared. Each tensor's own header decides how it is read.
  Rope rope;
  std::vector<LayerConfig> layers;
};

inline constexpr size_t kMaxConfigBytes = size_t{1} << 20;

// Refuses, by name, any architecture, component or quantisation that it does not know.
absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view json);

// Any size is allowed that leaves each rank some of every split tensor.
absl::Status CheckTensorParallelSize(const ModelConfig& config, int size);

// Covers every field that decides what a model computes, and nothing of how the file spelt it.
Digest DigestOf(const ModelConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_MODEL_CONFIG_H_
