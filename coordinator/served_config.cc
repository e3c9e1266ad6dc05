// Configs are compared by their digests, so it does not matter how each is spelled.
#include "coordinator/served_config.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"
#include "coordinator/quantization_flag.h"
#include "model/config_digest.h"
#include "model/config_overrides.h"
#include "model/parse_config.h"

namespace shardwell {
namespace {

// Returns the fields in which two configs differ, apart from some that any save may change.
std::vector<std::string> DifferingFields(const Json& a, const Json& b) {
  constexpr std::string_view kIncidental[] = {"_name_or_path", "dtype", "torch_dtype",
                                              "transformers_version", "use_cache"};
  std::vector<std::string> names;
  for (const Json* config : {&a, &b}) {
    for (const auto& [key, value] : SortedMembers(*config)) {
      if (std::ranges::count(kIncidental, key) == 0 && std::ranges::count(names, key) == 0 &&
          !JsonEquals(MemberOrNull(a, key), MemberOrNull(b, key))) {
        names.emplace_back(key);
      }
      constexpr size_t kMaxNames = 12;
      if (names.size() == kMaxNames) return names;
    }
  }
  return names;
}

}  // namespace

absl::StatusOr<std::string> ReadConfigJson(const ModelFiles& files,
                                           const CoordinatorOptions& options) {
  ASSIGN_OR_RETURN(const std::string saved, files.ReadConfig(kMaxConfigBytes));
  ASSIGN_OR_RETURN(std::string overridden, OverrideConfig(saved, options.hf_overrides));
  return WithSeparateQuantization(std::move(overridden), files, options.quantization);
}

absl::StatusOr<ModelLocation> LocateNewWeights(const CoordinatorOptions& options,
                                               const rank::Assign& served,
                                               const std::string& path) {
  ASSIGN_OR_RETURN(
      const ModelFiles files,
      ModelFiles::Open({.model = path, .download_directory = served.download_directory()}));
  ASSIGN_OR_RETURN(const std::string text, ReadConfigJson(files, options));
  ASSIGN_OR_RETURN(const ModelConfig config, ParseModelConfig(text));
  ASSIGN_OR_RETURN(const ModelConfig served_config, ParseModelConfig(served.config_json()));
  if (DigestOf(config) == DigestOf(served_config)) return files.pinned();
  ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  ASSIGN_OR_RETURN(const Json served_json, ParseJson(served.config_json()));
  return Invalid(path, " is not the served model with other weights: its config.json differs in ",
                 absl::StrJoin(DifferingFields(json, served_json), ", "),
                 "; restart the server to change the model");
}

}  // namespace shardwell
