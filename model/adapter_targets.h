// Lists the linear modules of a model that a LoRA adapter may change.
#ifndef SHARDWELL_MODEL_ADAPTER_TARGETS_H_
#define SHARDWELL_MODEL_ADAPTER_TARGETS_H_

#include <functional>
#include <map>
#include <string>

#include "model/model_config.h"

namespace shardwell {

struct ModuleShape {
  int outputs = 0;
  int inputs = 0;

  friend bool operator==(const ModuleShape&, const ModuleShape&) = default;
};

// The key is a module's name without the root's prefix, such as "layers.0.self_attn.q_proj".
using AdapterTargets = std::map<std::string, ModuleShape, std::less<>>;

// Returns the linear modules of all layers, but for the routed experts and the MTP module. They are
// those that a rank loads with TensorLoader::LoadLinear or LoadHeads.
AdapterTargets AdapterTargetsOf(const ModelConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_ADAPTER_TARGETS_H_
