// Parses generation_config.json, and the end-of-sequence ids in config.json.
#include "model/generation_config.h"

#include <algorithm>

#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

// Appends the ids in the member `key`, which may be one id or a list, unless `ids` has them.
absl::Status AddIds(const Json& json, std::string_view key, std::vector<TokenId>& ids) {
  for (const Json& value : AsList(MemberOrNull(json, key))) {
    TokenId id = 0;
    RETURN_IF_ERROR(ReadValue(value, key, &id));
    if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ApplyGenerationConfig(std::string_view text, GenerationConfig& config) {
  ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  if (!json.is_object()) return Invalid("it must be a JSON object");
  RETURN_IF_ERROR(AddIds(json, "eos_token_id", config.eos_token_ids));
  RETURN_IF_ERROR(AddIds(json, "suppress_tokens", config.suppressed_ids));
  RETURN_IF_ERROR(ReadField(json, "temperature", &config.temperature));
  RETURN_IF_ERROR(ReadField(json, "top_k", &config.top_k));
  RETURN_IF_ERROR(ReadField(json, "top_p", &config.top_p));
  RETURN_IF_ERROR(ReadField(json, "min_p", &config.min_p));
  RETURN_IF_ERROR(ReadField(json, "max_new_tokens", &config.max_new_tokens));
  return ReadField(json, "repetition_penalty", &config.repetition_penalty);
}

absl::StatusOr<GenerationConfig> ParseGenerationConfig(std::string_view model_json,
                                                       std::string_view generation_json) {
  GenerationConfig config;
  RETURN_IF_ERROR(
      Annotate(ApplyGenerationConfig(generation_json, config), "generation_config.json"));
  ASSIGN_OR_RETURN(const Json model, ParseJson(model_json));
  RETURN_IF_ERROR(Annotate(AddIds(model, "eos_token_id", config.eos_token_ids), "config.json"));
  if (const Json* text = Find(model, "text_config"))
    RETURN_IF_ERROR(Annotate(AddIds(*text, "eos_token_id", config.eos_token_ids), "config.json"));
  return config;
}

}  // namespace shardwell
