// modules.json gives each module's type and folder, and the module's settings are in that folder.
#include "coordinator/sentence_modules.h"

#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"
#include "model/parse_config.h"

namespace shardwell {
namespace {

constexpr char kListFile[] = "modules.json";
constexpr size_t kMaxModules = 32;

// Older releases have a switch for each mode, and newer ones name the mode in `pooling_mode`.
constexpr std::pair<const char*, const char*> kModeSwitches[] = {
    {"pooling_mode_cls_token", "cls"},
    {"pooling_mode_max_tokens", "max"},
    {"pooling_mode_mean_tokens", "mean"},
    {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
    {"pooling_mode_weightedmean_tokens", "weightedmean"},
    {"pooling_mode_lasttoken", "lasttoken"}};

absl::Status ReadPooling(const Json& config, SentenceModules& out) {
  std::vector<std::string> modes;
  for (const Json& mode : AsList(MemberOrNull(config, "pooling_mode")))
    RETURN_IF_ERROR(ReadValue(mode, "pooling_mode", &modes.emplace_back()));
  if (modes.empty()) {
    for (const auto& [key, mode] : kModeSwitches) {
      bool is_on = false;
      RETURN_IF_ERROR(ReadField(config, key, &is_on));
      if (is_on) modes.emplace_back(mode);
    }
  }
  out.pooling_mode = modes.empty() ? "mean" : absl::StrJoin(modes, "+");
  return absl::OkStatus();
}

absl::Status ReadLogitScore(const Json& config, SentenceModules& out) {
  out.label_tokens.clear();
  if (const Json* id = Find(config, "false_token_id"))
    RETURN_IF_ERROR(ReadValue(*id, "false_token_id", &out.label_tokens.emplace_back()));
  return RequireField(config, "true_token_id", &out.label_tokens.emplace_back());
}

absl::Status ReadModule(const Json& entry, const ModelFiles& files, SentenceModules& out) {
  std::string type;
  std::string folder;
  RETURN_IF_ERROR(RequireField(entry, "type", &type));
  RETURN_IF_ERROR(ReadField(entry, "path", &folder));
  // The library's classes have moved between its packages. Any other class is a checkpoint's code.
  const std::string name =
      type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
  if (name == "Normalize") out.has_normalize = true;
  if (name == "Normalize" || name == "Transformer") return absl::OkStatus();
  if (name != "Pooling" && name != "LogitScore") {
    out.others.push_back(std::move(type));
    return absl::OkStatus();
  }
  if (folder.empty() || folder.starts_with('.') || absl::StrContains(folder, '/'))
    return InvalidField("path", "of the ", name, " module must be a folder beside this file");
  const std::string file = folder + "/config.json";
  ASSIGN_OR_RETURN(const std::string text, files.Read(file, kMaxConfigBytes));
  const absl::StatusOr<Json> config = ParseJson(text);
  RETURN_IF_ERROR(Annotate(config.status(), file));
  if (!config->is_object()) return Invalid(file, " must hold a JSON object");
  return Annotate(name == "Pooling" ? ReadPooling(*config, out) : ReadLogitScore(*config, out),
                  file);
}

}  // namespace

absl::StatusOr<SentenceModules> SentenceModules::Read(const ModelFiles& files) {
  SentenceModules modules;
  ASSIGN_OR_RETURN(const auto text, files.ReadRareFile(kListFile, kMaxConfigBytes));
  if (!text) return modules;
  const absl::StatusOr<Json> list = ParseJson(*text);
  RETURN_IF_ERROR(Annotate(list.status(), kListFile));
  if (!list->is_array() || AsList(*list).size() > kMaxModules)
    return Invalid(kListFile, " must hold a list of at most ", kMaxModules, " modules");
  for (const Json& entry : AsList(*list))
    RETURN_IF_ERROR(Annotate(ReadModule(entry, files, modules), kListFile));
  return modules;
}

}  // namespace shardwell
