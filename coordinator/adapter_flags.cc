// Reads the entries of --lora-modules, in vLLM's two spellings, and then their adapters.
#include "coordinator/adapter_flags.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/host.h"
#include "base/json.h"
#include "base/status.h"
#include "checkpoint/model_files.h"

namespace shardwell {
namespace {

using Module = v1::LoadLoraAdapterRequest;

constexpr char kModulesFlag[] = "--lora-modules";
constexpr int kDefaultMaxRank = 16;

absl::Status ReadJsonModule(const Json& json, Module& out) {
  for (const auto& [key, value] : SortedMembers(json)) {
    if (key != "name" && key != "path" && key != "base_model_name")
      return InvalidField(key, "is unknown; an entry has `name` and `path`");
  }
  RETURN_IF_ERROR(RequireField(json, "name", out.mutable_name()));
  return RequireField(json, "path", out.mutable_path());
}

// Appends what one word of the flag gives: NAME=PATH, a JSON object, or a JSON list of objects.
absl::Status ReadModules(std::string_view word, std::vector<Module>& out) {
  word = absl::StripAsciiWhitespace(word);
  if (word.starts_with('{') || word.starts_with('[')) {
    ASSIGN_OR_RETURN(const Json json, ParseJson(word));
    for (const Json& entry : AsList(json))
      RETURN_IF_ERROR(ReadJsonModule(entry, out.emplace_back()));
    return absl::OkStatus();
  }
  const size_t equals = word.find('=');
  if (equals == std::string_view::npos) return Invalid("`", word, "` has no name; write NAME=PATH");
  Module& module = out.emplace_back();
  module.set_name(word.substr(0, equals));
  module.set_path(word.substr(equals + 1));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Module>> ListModules(const CoordinatorOptions& options) {
  std::vector<Module> modules;
  for (const std::string& word : options.lora_modules) {
    // As in vLLM, a script may fill the flag with nothing.
    if (word.empty() || word == "None") continue;
    RETURN_IF_ERROR(Annotate(ReadModules(word, modules), kModulesFlag));
  }
  if (!modules.empty() && !options.enable_lora)
    return Invalid(kModulesFlag, " needs --enable-lora");
  std::set<std::string_view> names;
  for (const Module& module : modules) {
    if (module.name().empty() || module.path().empty())
      return Invalid(kModulesFlag, ": each adapter needs both a name and a path, as in NAME=PATH");
    if (!names.insert(module.name()).second)
      return Invalid(kModulesFlag, ": the name `", module.name(), "` is given twice");
  }
  return modules;
}

}  // namespace

absl::Status CheckAdapterFlags(const CoordinatorOptions& options) {
  return ListModules(options).status();
}

absl::StatusOr<std::unique_ptr<AdapterRegistry>> OpenAdapters(const CoordinatorOptions& options,
                                                              const ModelConfig& config,
                                                              std::vector<std::string> model_names,
                                                              rank::Assign& assign) {
  ASSIGN_OR_RETURN(const std::vector<Module> modules, ListModules(options));
  AdapterRegistry::Options settings{
      .model_names = std::move(model_names),
      .max_bytes = std::min(UsableMemoryBytes(), ProcessMemoryLimit()) / 2};
  if (!options.enable_lora) return std::make_unique<AdapterRegistry>(std::move(settings));

  settings.read = [config, directory = assign.download_directory()](const std::string& path) {
    return ReadAdapter({.model = path, .download_directory = directory}, config);
  };
  std::vector<AdapterRegistry::Packed> adapters;
  int largest_rank = kDefaultMaxRank;
  for (const Module& module : modules) {
    const absl::StatusOr<AdapterRegistry::Packed> packed = settings.read(module.path());
    RETURN_IF_ERROR(Annotate(packed.status(), absl::StrCat(kModulesFlag, " ", module.name())));
    largest_rank = std::max(largest_rank, adapters.emplace_back(*packed)->rank);
  }
  settings.max_rank = options.max_lora_rank > 0 ? options.max_lora_rank : largest_rank;
  assign.mutable_lora()->set_slots(options.max_loras);
  assign.mutable_lora()->set_max_rank(settings.max_rank);
  auto registry = std::make_unique<AdapterRegistry>(std::move(settings));
  for (size_t i = 0; i < modules.size(); ++i)
    RETURN_IF_ERROR(Annotate(registry->Add(modules[i], adapters[i]).status(), kModulesFlag));
  return registry;
}

}  // namespace shardwell
