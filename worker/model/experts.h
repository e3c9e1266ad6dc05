// A mixture of experts, as a FeedForward. Every expert is split among the ranks like a dense MLP,
// so the ranks have equal work whichever experts are chosen. Each rank holds the whole router.
#ifndef SHARDWELL_WORKER_MODEL_EXPERTS_H_
#define SHARDWELL_WORKER_MODEL_EXPERTS_H_

#include <memory>

#include "kernels/backend.h"
#include "model/model_config.h"
#include "worker/model/layer.h"
#include "worker/model/sharding.h"

namespace shardwell {

// The references must outlive the result.
std::unique_ptr<FeedForward> MakeExperts(const ModelConfig& config, const Sharding& sharding,
                                         Backend& backend);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_EXPERTS_H_
