// Runs a small made-up model from end to end, on a device and on the reference backend.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_MODEL_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_MODEL_CHECK_H_

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "model/model_config.h"
#include "worker/model/tensor_loader.h"

namespace shardwell {

// A model with one layer of each kind that `config` has, and with its head sizes, RoPE, norms and
// biases, but narrow enough for the reference backend.
ModelConfig MiniatureOf(const ModelConfig& config);

struct ModelCheck {
  ModelConfig config;
  WeightFormat format;  // Its type is also the KV's, and must be given.
  bool graphs = false;
};

// Scores a prompt, as prefill and then as decode. Returns the largest difference between the two
// backends' logprobs, or DATA_LOSS if rounding cannot explain it.
absl::StatusOr<float> CompareModelWithReference(const ModelCheck& check, Backend& device,
                                                Backend& reference);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_MODEL_CHECK_H_
