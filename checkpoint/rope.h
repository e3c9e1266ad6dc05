#ifndef SHARDWELL_CHECKPOINT_ROPE_H_
#define SHARDWELL_CHECKPOINT_ROPE_H_

#include "absl/status/status.h"
#include "base/json.h"
#include "checkpoint/model_config.h"

namespace shardwell {

// Fills `config.rope` from any of the ways that config.json spells it, and raises
// `config.max_positions` where YaRN extends the context. `config.head_dim` must be set.
absl::Status ReadRope(const Json& json, ModelConfig& config);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_ROPE_H_
