// Parses and prints the names of GPU features.
#include "base/gpu_features.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace shardwell {

absl::StatusOr<GpuFeature> ParseGpuFeature(std::string_view name) {
  constexpr size_t kMaxQuotedBytes = 64;
  const auto* found = std::ranges::find(kGpuFeatureNames, name);
  if (found != kGpuFeatureNames.end()) {
    return static_cast<GpuFeature>(found - kGpuFeatureNames.begin());
  }
  return Invalid("there is no GPU feature `", absl::CHexEscape(name.substr(0, kMaxQuotedBytes)),
                 "`; choose from ", absl::StrJoin(kGpuFeatureNames, ", "));
}

absl::StatusOr<GpuFeatures> GpuFeatures::Parse(std::string_view list) {
  std::string names = absl::AsciiStrToLower(list);
  std::ranges::replace(names, '_', '-');
  GpuFeatures features;
  for (const std::string_view name :
       absl::StrSplit(names, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty())) {
    if (name == "all") {
      features = All();
    } else {
      ASSIGN_OR_RETURN(const GpuFeature feature, ParseGpuFeature(name));
      features = features.With({feature});
    }
  }
  return features;
}

std::vector<GpuFeature> GpuFeatures::List() const {
  std::vector<GpuFeature> features;
  for (size_t i = 0; i < kGpuFeatureNames.size(); ++i) {
    if (const auto feature = static_cast<GpuFeature>(i); Has(feature)) features.push_back(feature);
  }
  return features;
}

std::string GpuFeatures::ToString() const {
  return absl::StrJoin(List(), ",",
                       [](std::string* out, GpuFeature feature) { *out += NameOf(feature); });
}

}  // namespace shardwell
