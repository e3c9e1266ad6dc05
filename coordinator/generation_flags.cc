// Chooses the source of the sampling defaults, and lays the operator's overrides over them.
#include "coordinator/generation_flags.h"

#include "base/file.h"
#include "base/status.h"
#include "model/parse_config.h"

namespace shardwell {
namespace {

// The file is the operator's, so as in vLLM its `max_new_tokens` is a cap. It is usually an edited
// copy of a checkpoint's, with keys such as `transformers_version`, which deserve no warning.
absl::Status ApplyFolder(const std::string& folder, GenerationConfig& defaults) {
  const std::string path = folder + "/generation_config.json";
  if (!Exists(path)) return Invalid("use auto, vllm, or a folder that has generation_config.json");
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxConfigBytes));
  return OverrideGenerationConfig(text, defaults).status();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ApplyGenerationFlags(const CoordinatorOptions& options,
                                                              GenerationConfig& defaults) {
  const std::string& source = options.generation_config;
  if (source != "auto") {
    defaults = {.eos_token_ids = defaults.eos_token_ids, .suppressed_ids = defaults.suppressed_ids};
  }
  if (source != "auto" && source != "vllm") {
    RETURN_IF_ERROR(Annotate(ApplyFolder(source, defaults), "--generation-config " + source));
  }
  const auto ignored = OverrideGenerationConfig(options.override_generation_config, defaults);
  RETURN_IF_ERROR(Annotate(ignored.status(), "--override-generation-config"));
  std::vector<std::string> warnings;
  for (const std::string& key : *ignored) {
    warnings.push_back(absl::StrCat("--override-generation-config: `", key, "` has no effect",
                                    key == "max_tokens" ? "; use `max_new_tokens`" : ""));
  }
  return warnings;
}

}  // namespace shardwell
