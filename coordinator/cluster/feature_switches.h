#ifndef SHARDWELL_COORDINATOR_CLUSTER_FEATURE_SWITCHES_H_
#define SHARDWELL_COORDINATOR_CLUSTER_FEATURE_SWITCHES_H_

#include <map>
#include <string>

#include "base/gpu_features.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// Which of the GPU's fast paths one group does without, and why. None is ever switched on again.
class FeatureSwitches {
 public:
  explicit FeatureSwitches(GpuFeatures disabled_by_flag) : disabled_(disabled_by_flag) {}

  GpuFeatures disabled() const { return disabled_; }

  // Returns false if the feature was off already.
  bool SwitchOff(GpuFeature feature, std::string reason);

  // Notes a failure during the feature's check that may have had another cause, such as a rank that
  // was killed. Returns whether that has happened before, since the group was last ready.
  bool SuspectAgain(GpuFeature feature);
  void ClearSuspicions() { suspected_ = {}; }

  void Describe(v1::GroupStatus& group) const;

 private:
  GpuFeatures disabled_;
  std::map<GpuFeature, std::string> reasons_;  // For those that the self-check switched off.
  GpuFeatures suspected_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_FEATURE_SWITCHES_H_
