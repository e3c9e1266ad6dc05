#include "checkpoint/peft_config.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

// EVA writes a pattern for each module, and the largest models have about a thousand.
constexpr size_t kMaxPatterns = 4096;
constexpr absl::Duration kMaxMatchingTime = absl::Seconds(20);

constexpr std::string_view kMergeAdvice =
    "; merge the adapter into its base model with PEFT's merge_and_unload, and serve the result";

// Fields that ask for something that we lack, unless they are empty or false.
constexpr std::pair<std::string_view, std::string_view> kUnsupportedFields[] = {
    {"use_dora", "DoRA"},
    {"lora_bias", "a bias of `lora_B`"},
    {"modules_to_save", "replacing whole modules"},
    {"trainable_token_indices", "training tokens' embeddings"},
    {"layer_replication", "repeating layers"},
    {"alora_invocation_tokens", "activated LoRA (aLoRA)"},
    {"target_parameters", "LoRA on parameters, such as those of routed experts"}};

// PEFT switches each variant of LoRA on with a field that is named `use_X` or `X_config`. We know
// what these do. Any other is refused, so that a variant of a later version is not ignored.
constexpr std::string_view kHarmlessFields[] = {"use_rslora",      "runtime_config", "eva_config",
                                                "megatron_config", "loftq_config",   "corda_config",
                                                "astra_config",    "lora_ga_config"};

// These ways to initialise an adapter also change the base model's weights.
constexpr std::string_view kInitsThatChangeTheBase[] = {"pissa", "olora", "corda",
                                                        "astra", "loftq", "lora_ga"};

bool IsSet(const Json& value) { return !IsEmpty(value) && !(value.is_bool() && !value.get_bool()); }

absl::Status RefuseVariants(const Json& json) {
  for (const auto& [field, meaning] : kUnsupportedFields) {
    if (!IsSet(MemberOrNull(json, field))) continue;
    return Invalid("`", field, "` asks for ", meaning, ", which is not supported", kMergeAdvice);
  }
  for (const auto& [field, value] : SortedMembers(json)) {
    const bool names_variant = field.starts_with("use_") || field.ends_with("_config");
    if (!names_variant || !IsSet(*value) || std::ranges::count(kHarmlessFields, field) > 0)
      continue;
    return Invalid(QuoteJson(field), " asks for a variant of LoRA that is not supported",
                   kMergeAdvice);
  }
  std::string bias = "none";
  RETURN_IF_ERROR(ReadField(json, "bias", &bias));
  if (bias == "none") return absl::OkStatus();
  return Invalid("`bias` is ", QuoteJson(bias), ", and training biases is not supported",
                 kMergeAdvice);
}

absl::Status RefuseChangedBase(const Json& json) {
  const Json& init = MemberOrNull(json, "init_lora_weights");
  const auto is_used = [&init](std::string_view method) {
    return init.is_string() && absl::StartsWithIgnoreCase(init.get_string(), method);
  };
  if (std::ranges::none_of(kInitsThatChangeTheBase, is_used)) return absl::OkStatus();
  return Invalid("`init_lora_weights` is ", DumpJson(init),
                 ", which changes the base model's weights, and is not supported; save the adapter "
                 "as plain LoRA with `path_initial_model_for_weight_conversion`, or merge it");
}

}  // namespace

template <typename T>
absl::Status PeftConfig::ByModule<T>::Read(const Json& json, std::string_view key,
                                           std::string_view patterns_key) {
  RETURN_IF_ERROR(ReadField(json, key, &usual));
  const Json* given = Find(json, patterns_key);
  if (given == nullptr) return absl::OkStatus();
  if (!given->is_object() || given->get_object().size() > kMaxPatterns) {
    return Invalid("`", patterns_key, "` must be an object of at most ", kMaxPatterns, " patterns");
  }
  for (const auto& member : given->get_object()) {
    const std::string_view pattern = member.key();
    // A pattern must match whole parts at the end of a name.
    std::optional<NameRegex> regex = NameRegex::Compile(absl::StrCat(R"((.*\.)?()", pattern, ")$"));
    if (!regex) {
      return Invalid("`", patterns_key, "` has ", QuoteJson(pattern),
                     ", which is not a regular expression");
    }
    T value{};
    RETURN_IF_ERROR(ReadValue(member.value(), patterns_key, &value));
    patterns.push_back({std::string(pattern), *std::move(regex), value});
  }
  return absl::OkStatus();
}

template <typename T>
absl::StatusOr<T> PeftConfig::ByModule<T>::Of(std::string_view module, absl::Time deadline) const {
  for (const Pattern& pattern : patterns) {
    const std::optional<bool> matches = pattern.regex.Matches(module);
    if (!matches) {
      return Invalid("the pattern ", QuoteJson(pattern.text),
                     " takes too long to match; simplify it");
    }
    if (*matches) return pattern.value;
    if (absl::Now() < deadline) continue;
    return Invalid("matching `rank_pattern` and `alpha_pattern` takes more than ",
                   absl::FormatDuration(kMaxMatchingTime), "; use fewer or simpler patterns");
  }
  return usual;
}

absl::StatusOr<PeftConfig> PeftConfig::Parse(std::string_view text) {
  ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  std::string method;
  RETURN_IF_ERROR(RequireField(json, "peft_type", &method));
  if (method != "LORA") {
    return Invalid("`peft_type` ", QuoteJson(method), " is not supported, since only \"LORA\" is");
  }
  RETURN_IF_ERROR(RefuseVariants(json));
  RETURN_IF_ERROR(RefuseChangedBase(json));
  PeftConfig config;
  RETURN_IF_ERROR(config.ranks_.Read(json, "r", "rank_pattern"));
  RETURN_IF_ERROR(config.alphas_.Read(json, "lora_alpha", "alpha_pattern"));
  RETURN_IF_ERROR(ReadField(json, "use_rslora", &config.is_rank_stabilized_));
  return config;
}

absl::StatusOr<PeftConfig::Settings> PeftConfig::SettingsOf(std::string_view module) {
  const absl::Time start = absl::Now();
  const absl::Time deadline = start + kMaxMatchingTime - time_spent_matching_;
  ASSIGN_OR_RETURN(const int rank, ranks_.Of(module, deadline));
  ASSIGN_OR_RETURN(const double alpha, alphas_.Of(module, deadline));
  time_spent_matching_ += absl::Now() - start;
  return Settings{rank, alpha / (is_rank_stabilized_ ? std::sqrt(rank) : rank)};
}

}  // namespace shardwell
