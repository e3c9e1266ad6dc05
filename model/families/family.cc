#include "model/families/family.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/status.h"

namespace shardwell {
namespace {

// Returns all families, by architecture.
std::map<std::string_view, Family>& Families() {
  static absl::NoDestructor<std::map<std::string_view, Family>> families;
  return *families;
}

// Returns whether `name` is that of the family's class with this ending, in place of "ForCausalLM".
bool IsClassOf(const Family& family, std::string_view name, std::string_view ending) {
  const std::string_view stem = family.architecture.substr(0, family.architecture.rfind("For"));
  return absl::ConsumeSuffix(&name, ending) &&
         absl::EndsWithIgnoreCase(absl::StripSuffix(name, "Text"), stem);
}

// Many embedding and reranking models are encoders, so their users get an error of their own.
bool IsEncoder(std::string_view model_type) {
  constexpr std::string_view kOthers[] = {"electra", "gte", "mpnet", "new", "t5"};
  return absl::StrContains(model_type, "bert") || std::ranges::count(kOthers, model_type) > 0;
}

// Checks one entry of the `architectures` of `json`, whose model type is that of `family`.
absl::Status CheckArchitecture(const std::string& name, const Family& family, const Json& json) {
  // FSDP and other wrappers put their own name before the class's.
  if (absl::EndsWithIgnoreCase(name, family.architecture)) return absl::OkStatus();
  if (family.IsBareModel(name) || family.IsClassifier(name)) return absl::OkStatus();
  const std::string refusal = absl::StrCat("architecture `", name, "` is not supported");
  if (!name.ends_with("ForCausalLM") && !name.ends_with("ForConditionalGeneration") &&
      !name.ends_with("LMHeadModel")) {
    return Invalid(refusal, "; only models that generate text, such as ", family.architecture,
                   ", or that embed or classify whole sequences are");
  }
  const bool has_own_code = Find(MemberOrNull(json, "auto_map"), "AutoModelForCausalLM") != nullptr;
  if (!has_own_code && !Families().contains(name)) return absl::OkStatus();
  return Invalid(refusal, has_own_code ? ", since the checkpoint's own code defines it" : "",
                 has_own_code ? "" : absl::StrCat(" with model type `", family.model_type, "`"),
                 "; if the model is really a ", family.architecture,
                 R"(, give --hf-overrides '{"architectures": [")", family.architecture, R"("]}')");
}

}  // namespace

bool Family::IsBareModel(std::string_view name) const { return IsClassOf(*this, name, "Model"); }

bool Family::IsClassifier(std::string_view name) const {
  return IsClassOf(*this, name, "ForSequenceClassification");
}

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
  const std::string refusal =
      absl::StrCat("architecture ", architectures != nullptr ? DumpJson(*architectures) + " " : "",
                   "of model type `", model_type, "` is not supported");
  if (IsEncoder(model_type)) {
    return Invalid(refusal,
                   ", since it is an encoder model; embed or rerank with a decoder model, such as "
                   "Qwen3-Embedding or Qwen3-Reranker");
  }
  const auto append_name = [](std::string* out, const auto& entry) { out->append(entry.first); };
  return Invalid(refusal, "; use one of ", absl::StrJoin(Families(), ", ", append_name));
}

}  // namespace shardwell
