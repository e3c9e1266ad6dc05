#include "model/families/family.h"

#include <map>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

// Returns all families, by architecture.
std::map<std::string_view, Family>& Families() {
  static absl::NoDestructor<std::map<std::string_view, Family>> families;
  return *families;
}

// Checks one entry of the `architectures` of `json`, whose model type is that of `family`.
absl::Status CheckArchitecture(const std::string& name, const Family& family, const Json& json) {
  // FSDP and other wrappers put their own name before the class's.
  if (absl::EndsWithIgnoreCase(name, family.architecture)) return absl::OkStatus();
  const std::string refusal = absl::StrCat("architecture `", name, "` is not supported");
  if (!name.ends_with("ForCausalLM") && !name.ends_with("ForConditionalGeneration") &&
      !name.ends_with("LMHeadModel")) {
    return Invalid(refusal, "; only models that generate text are, such as ", family.architecture);
  }
  const bool has_own_code = Find(MemberOrNull(json, "auto_map"), "AutoModelForCausalLM") != nullptr;
  if (!has_own_code && !Families().contains(name)) return absl::OkStatus();
  return Invalid(refusal, has_own_code ? ", since the checkpoint's own code defines it" : "",
                 has_own_code ? "" : absl::StrCat(" with model type `", family.model_type, "`"),
                 "; if the model is really a ", family.architecture,
                 R"(, give --hf-overrides '{"architectures": [")", family.architecture, R"("]}')");
}

}  // namespace

FamilyRegistration::FamilyRegistration(const Family& family) noexcept {
  Families().emplace(family.architecture, family);
}

const Family* FamilyOfType(std::string_view model_type) {
  for (const auto& [architecture, family] : Families()) {
    if (family.model_type == model_type) return &family;
  }
  return nullptr;
}

absl::StatusOr<const Family*> FindFamily(const Json& json) {
  std::string model_type;
  RETURN_IF_ERROR(RequireField(json, "model_type", &model_type));
  const Json* architectures = Find(json, "architectures");
  if (const Family* family = FamilyOfType(model_type)) {
    for (const Json& entry : AsList(MemberOrNull(json, "architectures"))) {
      std::string name;
      RETURN_IF_ERROR(ReadValue(entry, "architectures", &name));
      RETURN_IF_ERROR(CheckArchitecture(name, *family, json));
    }
    return family;
  }
  const auto append_name = [](std::string* out, const auto& entry) { out->append(entry.first); };
  return Invalid("architecture ", architectures != nullptr ? DumpJson(*architectures) + " " : "",
                 "of model type `", model_type, "` is not supported; use one of ",
                 absl::StrJoin(Families(), ", ", append_name));
}

}  // namespace shardwell
