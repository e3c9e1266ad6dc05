#include "coordinator/cluster/feature_switches.h"

#include <utility>

namespace shardwell {

bool FeatureSwitches::SwitchOff(GpuFeature feature, std::string reason) {
  if (disabled_.Has(feature)) return false;
  disabled_ = disabled_.With({feature});
  reasons_[feature] = std::move(reason);
  return true;
}

bool FeatureSwitches::SuspectAgain(GpuFeature feature) {
  const bool again = suspected_.Has(feature);
  suspected_ = suspected_.With({feature});
  return again;
}

void FeatureSwitches::Describe(v1::GroupStatus& group) const {
  for (const GpuFeature feature : disabled_.List()) {
    v1::DisabledGpuFeature& entry = *group.add_disabled_gpu_features();
    entry.set_name(NameOf(feature));
    const auto reason = reasons_.find(feature);
    entry.set_cause(reason != reasons_.end() ? "self_check" : "flag");
    if (reason != reasons_.end()) entry.set_reason(reason->second);
  }
}

}  // namespace shardwell
