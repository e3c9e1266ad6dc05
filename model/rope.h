#ifndef SHARDWELL_MODEL_ROPE_H_
#define SHARDWELL_MODEL_ROPE_H_

#include "absl/status/statusor.h"
#include "base/json_fwd.h"
#include "model/model_config.h"

namespace shardwell {

struct RopeRequest {
  int head_dim = 0;
  int max_positions = 0;
  float default_share = 1;  // Of a head that turns. If it is 1, a config may give no other.
};

// From any of the ways in which config.json may spell it.
absl::StatusOr<Rope> ReadRope(const Json& json, const RopeRequest& request);

// Gemma has parameters for each type of layer.
absl::StatusOr<Rope> ReadGemmaRope(const Json& json, bool sliding, const RopeRequest& request);

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_ROPE_H_
