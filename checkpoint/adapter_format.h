// The packed form of a LoRA adapter, in which the coordinator keeps it and sends it to the ranks.
// It is a safetensors file in memory. Each module M has the tensors "M.a" and "M.b", and the
// float32 "M.scale". An adapter's digest, and so its blocks' keys, depend on these exact bytes.
#ifndef SHARDWELL_CHECKPOINT_ADAPTER_FORMAT_H_
#define SHARDWELL_CHECKPOINT_ADAPTER_FORMAT_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/dtype.h"
#include "model/adapter_targets.h"

namespace shardwell {

// What an adapter adds to one module's weights: scale * B * A. It does not own its bytes, which
// need not be aligned.
struct AdapterModule {
  ModuleShape shape;
  int rank = 0;
  float scale = 1;
  DType dtype = DType::kF32;
  std::string_view a;  // It is [rank][input].
  std::string_view b;  // It is [rank][output], which is the transpose of B.
};

// The keys are those of AdapterTargets.
using AdapterModules = std::map<std::string, AdapterModule, std::less<>>;

std::string PackAdapter(const AdapterModules& modules);

// Checks the form of `packed`, and returns modules that point into it.
absl::StatusOr<AdapterModules> UnpackAdapter(std::string_view packed);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_ADAPTER_FORMAT_H_
