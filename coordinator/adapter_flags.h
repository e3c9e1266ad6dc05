// Interprets --enable-lora and the flags that go with it.
#ifndef SHARDWELL_COORDINATOR_ADAPTER_FLAGS_H_
#define SHARDWELL_COORDINATOR_ADAPTER_FLAGS_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/api/adapter_registry.h"
#include "coordinator/options.h"
#include "model/model_config.h"
#include "proto/rank.pb.h"

namespace shardwell {

// Checks the flags as far as that needs no model, and reads no adapter.
absl::Status CheckAdapterFlags(const CoordinatorOptions& options);

// Returns a registry that has the adapters of --lora-modules, and sets aside room for adapters in
// `assign`, whose download directory must be set. `model_names` are the model's own names.
absl::StatusOr<std::unique_ptr<AdapterRegistry>> OpenAdapters(const CoordinatorOptions& options,
                                                              const ModelConfig& config,
                                                              std::vector<std::string> model_names,
                                                              rank::Assign& assign);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_ADAPTER_FLAGS_H_
