// The gated delta net, as a Mixer. The ranks split it by value heads, and the output projection by
// the same heads as its inputs. Ranks that share a key head each compute its query and key.
#ifndef SHARDWELL_WORKER_MODEL_DELTA_NET_H_
#define SHARDWELL_WORKER_MODEL_DELTA_NET_H_

#include <memory>

#include "kernels/backend.h"
#include "model/model_config.h"
#include "worker/model/layer.h"
#include "worker/model/sharding.h"

namespace shardwell {

// Makes the mixer of the recurrent layers, which the config must have. The references must outlive
// it.
std::unique_ptr<Mixer> MakeDeltaNet(const ModelConfig& config, const Sharding& sharding,
                                    Backend& backend);

// Returns one rank's share of the recurrent layers.
DeltaNetShape DeltaNetShapeOf(const ModelConfig& config, const Sharding& sharding);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_DELTA_NET_H_
