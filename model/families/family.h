// What transformers' class for a family does, and the defaults it gives to absent fields.
#ifndef SHARDWELL_MODEL_FAMILIES_FAMILY_H_
#define SHARDWELL_MODEL_FAMILIES_FAMILY_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json_fwd.h"
#include "model/model_config.h"

namespace shardwell {

enum class Bias : uint8_t { kNever, kQkvOnly, kFromConfig, kQkvFromConfig };
enum class Window : uint8_t { kNever, kEveryLayer, kEveryLayerIfUsed, kPerLayer, kFiveOfSix };
enum class ExpertKind : uint8_t { kNone, kQwen, kGlm };

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  // Of a checkpoint that has this model under `text_config`, beside vision or audio.
  std::string_view outer_type;
  std::string_view outer_architecture;
  Bias attention_bias = Bias::kNever;
  bool reads_mlp_bias = false;
  bool qk_norm = false;
  bool reads_qk_norm = false;
  bool gemma = false;
  Window window = Window::kNever;
  ExpertKind experts = ExpertKind::kNone;
  float default_rotated_share = 1;  // A family whose default is 1 takes no other.
  float default_epsilon = 1e-6F;
  int default_window = 4096;
  int default_kv_heads = 0;  // 0: as many as there are query heads.
  int default_head_dim = 0;  // 0: hidden size / heads.
  int default_max_positions = 0;
  int default_layer_inputs = 0;
  int default_mtp_layers = 0;
};

inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxWidth = 1 << 18;
inline constexpr int kMaxPositions = 1 << 24;  // Positions are exact in a float up to here.

absl::StatusOr<const Family*> FindFamily(const Json& json);

// Reads a size in [1, max]. `*out` holds the default, or 0 if the field is required.
absl::Status ReadSize(const Json& json, std::string_view key, int max, int* out);

// Each reads its part of a config that has its sizes and its number of layers.
absl::Status ReadAttention(const Json& json, const Family& family, ModelConfig& config);
absl::Status ReadExperts(const Json& json, const Family& family, ModelConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_FAMILIES_FAMILY_H_
