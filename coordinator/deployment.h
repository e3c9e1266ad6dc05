#ifndef SHARDWELL_COORDINATOR_DEPLOYMENT_H_
#define SHARDWELL_COORDINATOR_DEPLOYMENT_H_

#include "absl/status/statusor.h"
#include "base/gpu_features.h"
#include "coordinator/api/served_model.h"
#include "coordinator/options.h"
#include "proto/rank.pb.h"

namespace shardwell {

// The options, settled against the model.
struct Deployment {
  ServedModel model;
  GpuFeatures disabled_gpu_features;
  rank::Assign assignment;
};

// Reads the model's small files only, so whatever is unsupported is refused before any weights
// are downloaded.
absl::StatusOr<Deployment> PlanDeployment(const CoordinatorOptions& options);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_DEPLOYMENT_H_
