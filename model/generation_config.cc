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

// A sampling parameter, with the range that a request's own value must be in.
template <typename T>
struct Parameter {
  std::string_view key;
  T GenerationConfig::* member;
  T low;
  T high;
};

constexpr Parameter<float> kFloatParameters[] = {
    {"temperature", &GenerationConfig::temperature, 0, 100},
    {"top_p", &GenerationConfig::top_p, 0, 1},
    {"min_p", &GenerationConfig::min_p, 0, 1},
    {"repetition_penalty", &GenerationConfig::repetition_penalty, 0.01F, 100},
    {"presence_penalty", &GenerationConfig::presence_penalty, -2, 2},
    {"frequency_penalty", &GenerationConfig::frequency_penalty, -2, 2}};
constexpr Parameter<int> kIntParameters[] = {
    {"top_k", &GenerationConfig::top_k, -1, std::numeric_limits<int>::max()},
    {"max_new_tokens", &GenerationConfig::max_new_tokens, 0, std::numeric_limits<int>::max()}};

// Calls `visit` with each Parameter, until it returns an error.
absl::Status ForEachParameter(const auto& visit) {
  for (const auto& parameter : kFloatParameters) RETURN_IF_ERROR(visit(parameter));
  for (const auto& parameter : kIntParameters) RETURN_IF_ERROR(visit(parameter));
  return absl::OkStatus();
}

absl::Status Apply(const Json& json, GenerationConfig& config) {
  if (!json.is_object()) return Invalid("it must be a JSON object");
  RETURN_IF_ERROR(AddIds(json, "eos_token_id", config.eos_token_ids));
  RETURN_IF_ERROR(AddIds(json, "suppress_tokens", config.suppressed_ids));
  return ForEachParameter([&](const auto& parameter) {
    return ReadField(json, parameter.key, &(config.*parameter.member));
  });
}

}  // namespace

absl::StatusOr<std::vector<std::string>> OverrideGenerationConfig(std::string_view text,
                                                                  GenerationConfig& config) {
  ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  RETURN_IF_ERROR(Apply(json, config));
  std::vector<std::string_view> applied = {"eos_token_id", "suppress_tokens"};
  RETURN_IF_ERROR(ForEachParameter([&](const auto& parameter) {
    if (!HasMember(json, parameter.key)) return absl::OkStatus();
    applied.push_back(parameter.key);
    auto& value = config.*parameter.member;
    if (Find(json, parameter.key) == nullptr) value = GenerationConfig().*parameter.member;
    if (value >= parameter.low && value <= parameter.high) return absl::OkStatus();
    return InvalidField(parameter.key, "must be ", parameter.low, " to ", parameter.high, ", not ",
                        value);
  }));
  if (HasMember(json, "max_new_tokens")) {
    config.max_tokens_cap =
        config.max_new_tokens > 0 ? config.max_new_tokens : GenerationConfig().max_tokens_cap;
  }
  std::vector<std::string> ignored;
  for (const auto& [key, value] : SortedMembers(json)) {
    if (std::ranges::find(applied, key) == applied.end()) ignored.emplace_back(key);
  }
  return ignored;
}

absl::StatusOr<GenerationConfig> ParseGenerationConfig(std::string_view model_json,
                                                       std::string_view generation_json) {
  GenerationConfig config;
  const absl::StatusOr<Json> json = ParseJson(generation_json);
  RETURN_IF_ERROR(
      Annotate(json.ok() ? Apply(*json, config) : json.status(), "generation_config.json"));
  ASSIGN_OR_RETURN(const Json model, ParseJson(model_json));
  RETURN_IF_ERROR(Annotate(AddIds(model, "eos_token_id", config.eos_token_ids), "config.json"));
  if (const Json* text = Find(model, "text_config"))
    RETURN_IF_ERROR(Annotate(AddIds(*text, "eos_token_id", config.eos_token_ids), "config.json"));
  return config;
}

}  // namespace shardwell
