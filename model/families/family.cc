#include "model/families/family.h"

#include <map>
#include <string>

#include "absl/base/no_destructor.h"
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

}  // namespace

FamilyRegistration::FamilyRegistration(const Family& family) noexcept {
  Families().emplace(family.architecture, family);
}

absl::StatusOr<const Family*> FindFamily(const Json& json) {
  std::string model_type;
  RETURN_IF_ERROR(RequireField(json, "model_type", &model_type));
  const Json* architectures = Find(json, "architectures");
  for (const auto& [architecture, family] : Families()) {
    if (family.model_type != model_type) continue;
    if (architectures == nullptr || *architectures == JsonArray{architecture}) return &family;
  }
  const auto append_name = [](std::string* out, const auto& entry) { out->append(entry.first); };
  return Invalid("architecture ", architectures != nullptr ? DumpJson(*architectures) + " " : "",
                 "of model type `", model_type, "` is not supported; use one of ",
                 absl::StrJoin(Families(), ", ", append_name));
}

}  // namespace shardwell
