// Reads a model's default sampling parameters and its end-of-sequence tokens.
#ifndef SHARDWELL_MODEL_GENERATION_CONFIG_H_
#define SHARDWELL_MODEL_GENERATION_CONFIG_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/types.h"

namespace shardwell {

// The sampling parameters that apply where a request does not set its own.
struct GenerationConfig {
  std::vector<TokenId> eos_token_ids;
  std::vector<TokenId> suppressed_ids;  // The tokens in `suppress_tokens`, which are never sampled.
  float temperature = 1;
  int top_k = 0;  // Zero means no limit.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  int max_new_tokens = 0;  // Zero means no limit.
};

// Parses the texts of config.json and generation_config.json. Pass "{}" if the model lacks the
// latter. The result has every end-of-sequence id that either file names.
absl::StatusOr<GenerationConfig> ParseGenerationConfig(std::string_view model_json,
                                                       std::string_view generation_json);

// Applies `text`, which has the format of generation_config.json, to `config`. The parameters that
// it has replace those in `config`, and its token ids are added to those in `config`.
absl::Status ApplyGenerationConfig(std::string_view text, GenerationConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_GENERATION_CONFIG_H_
