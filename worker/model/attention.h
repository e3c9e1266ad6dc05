// Softmax attention with RoPE, as a Mixer. The QKV projection is split among the ranks by heads,
// and the output projection by the same heads as its inputs.
#ifndef SHARDWELL_WORKER_MODEL_ATTENTION_H_
#define SHARDWELL_WORKER_MODEL_ATTENTION_H_

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "model/model_config.h"
#include "worker/model/layer.h"
#include "worker/model/sharding.h"

namespace shardwell {

// Makes the mixer of one cache class. The references must outlive it.
std::unique_ptr<Mixer> MakeAttention(const ModelConfig& config, int cache_class,
                                     const Sharding& sharding, Backend& backend);

// Returns what the layers of a cache class have in common on one rank. The result points into
// `groups`, which are those of the rank's KvShare, and has no norm weights or key angles.
AttentionLayer DescribeAttention(const ModelConfig& config, int cache_class,
                                 std::span<const Range> groups);

// Returns what Backend::RopeAngles gives for the first `count` positions.
absl::StatusOr<OwnedView> AnglesOfPositions(Backend& backend, const Rope& rope, int count);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_ATTENTION_H_
