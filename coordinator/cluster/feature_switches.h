// The record of which GPU features, the optional fast paths, one group has switched off.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_FEATURE_SWITCHES_H_
#define SHARDWELL_COORDINATOR_CLUSTER_FEATURE_SWITCHES_H_

#include <map>
#include <string>

#include "base/gpu_features.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// Holds the disabled features and the reason for each. A feature is never switched on again.
class FeatureSwitches {
 public:
  explicit FeatureSwitches(GpuFeatures disabled_by_flag) : disabled_(disabled_by_flag) {}

  GpuFeatures disabled() const { return disabled_; }

  // Switches off a feature that failed its self-check. Returns false if it was off already.
  bool SwitchOff(GpuFeature feature, std::string reason);

  // Notes a failure during the feature's check that may have had another cause, such as a rank that
  // was killed. Returns whether that has happened before, since the group was last ready.
  bool SuspectAgain(GpuFeature feature);
  void ClearSuspicions() { suspected_ = {}; }

  // Adds the disabled features to a group's status.
  void Describe(v1::GroupStatus& group) const;

 private:
  GpuFeatures disabled_;
  // Only the features that the self-check switched off have a reason here.
  std::map<GpuFeature, std::string> reasons_;
  GpuFeatures suspected_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_FEATURE_SWITCHES_H_
