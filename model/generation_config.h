#ifndef SHARDWELL_MODEL_GENERATION_CONFIG_H_
#define SHARDWELL_MODEL_GENERATION_CONFIG_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/types.h"

namespace shardwell {

// How the model's makers want it sampled, where a request does not say.
struct GenerationConfig {
  std::vector<TokenId> eos_token_ids;
  std::vector<TokenId> suppressed_ids;
  float temperature = 1;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  int max_new_tokens = 0;  // 0 for no limit.
};

// Takes the texts of config.json and generation_config.json ("{}" if there is none). Every
// end-of-sequence id that either names is kept.
absl::StatusOr<GenerationConfig> ParseGenerationConfig(std::string_view model_json,
                                                       std::string_view generation_json);

// Lays the fields of such a text over `config`.
absl::Status ReadGeneration(std::string_view text, GenerationConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_GENERATION_CONFIG_H_
