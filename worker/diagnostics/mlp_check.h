// The parts of the GPU self-check that cover FP8 products, the experts' products in prefill, and
// the fused forms of an MLP's first half.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_MLP_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_MLP_CHECK_H_

#include <vector>

#include "absl/status/status.h"
#include "model/mlp.h"
#include "worker/diagnostics/feature_trials.h"
#include "worker/diagnostics/product_check.h"

namespace shardwell {

// Tries each of those fast paths on the rank's own matrices, in batches that it takes, and compares
// the results with those that the GPU gives without it. It fails as FeatureTrials::TryAlone does.
absl::Status CheckMlpFeatures(Backend& gpu, FeatureTrials& trials,
                              const std::vector<ProductCheck::Product>& products,
                              const Gating& gating);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_MLP_CHECK_H_
