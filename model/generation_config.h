// Reads a model's default sampling parameters and its end-of-sequence tokens.
#ifndef SHARDWELL_MODEL_GENERATION_CONFIG_H_
#define SHARDWELL_MODEL_GENERATION_CONFIG_H_

#include <limits>
#include <string>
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
  float presence_penalty = 0;
  float frequency_penalty = 0;
  int max_new_tokens = 0;  // The default for a chat. Zero means no limit.
  // No output is longer than this, whatever its request asks for.
  int max_tokens_cap = std::numeric_limits<int>::max();
};

// Parses the texts of config.json and generation_config.json. Pass "{}" if the model lacks the
// latter. The result has every end-of-sequence id that either file names.
absl::StatusOr<GenerationConfig> ParseGenerationConfig(std::string_view model_json,
                                                       std::string_view generation_json);

// Applies the operator's `text`, which has the format of generation_config.json, to `config`. Its
// parameters replace those in `config`, where null restores the neutral value, and its token ids
// are added. Unlike a checkpoint's `max_new_tokens`, this one also caps every request. Returns the
// keys that have no effect.
absl::StatusOr<std::vector<std::string>> OverrideGenerationConfig(std::string_view text,
                                                                  GenerationConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_GENERATION_CONFIG_H_
