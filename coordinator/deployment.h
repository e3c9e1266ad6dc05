// Turns the coordinator's flags and the model's files into what the server will run.
#ifndef SHARDWELL_COORDINATOR_DEPLOYMENT_H_
#define SHARDWELL_COORDINATOR_DEPLOYMENT_H_

#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "base/gpu_features.h"
#include "coordinator/api/adapter_registry.h"
#include "coordinator/api/served_model.h"
#include "coordinator/options.h"
#include "proto/rank.pb.h"

namespace shardwell {

// The options, checked against the model and with their defaults filled in.
struct Deployment {
  ServedModel model;
  // It has the adapters of --lora-modules, and is never null.
  std::unique_ptr<AdapterRegistry> adapters;
  GpuFeatures disabled_gpu_features;
  // The part of a rank's assignment that is the same for all ranks.
  rank::Assign assignment;
  // Returns an error if the model cannot be split among this many ranks.
  std::function<absl::Status(int)> check_size;
};

// Makes the checks of PlanDeployment that need no model, and returns the result of each.
std::vector<absl::Status> CheckDeploymentFlags(const CoordinatorOptions& options);

// Returns the deployment that `options` ask for. It reads only the model's small files and the
// adapters, so whatever is unsupported is refused before any weights are downloaded.
absl::StatusOr<Deployment> PlanDeployment(const CoordinatorOptions& options);

// Works like PlanDeployment, but of the model it reads only the config, which `options.model` may
// name as a file. The result says how ranks would load, and cannot serve: its `model` has only its
// names and `info.quantization`.
absl::StatusOr<Deployment> PlanDeploymentFromConfig(const CoordinatorOptions& options);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_DEPLOYMENT_H_
