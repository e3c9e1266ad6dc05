// Applies --generation-config and --override-generation-config.
#ifndef SHARDWELL_COORDINATOR_GENERATION_FLAGS_H_
#define SHARDWELL_COORDINATOR_GENERATION_FLAGS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/options.h"
#include "model/generation_config.h"

namespace shardwell {

// Changes `defaults`, which are the model's own, as the two flags say. The model's end-of-sequence
// and suppressed tokens always stay. Returns a warning for each overriding key that has no effect.
absl::StatusOr<std::vector<std::string>> ApplyGenerationFlags(const CoordinatorOptions& options,
                                                              GenerationConfig& defaults);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_GENERATION_FLAGS_H_
