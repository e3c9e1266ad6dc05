#ifndef SHARDWELL_WORKER_MODEL_WEIGHTS_H_
#define SHARDWELL_WORKER_MODEL_WEIGHTS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/model_config.h"
#include "checkpoint/weights.h"
#include "kernels/backend.h"
#include "worker/sharding.h"

namespace shardwell {

// Floats in a backend's memory; null where the model has none.
using Vector = std::shared_ptr<const float>;

struct LayerWeights {
  Vector attention_norm;
  std::unique_ptr<Matrix> qkv;
  Vector query_norm;
  Vector key_norm;
  std::unique_ptr<Matrix> output;
  Vector mlp_norm;
  std::unique_ptr<Matrix> gate_up;
  std::unique_ptr<Matrix> down;
};

// One rank's slice, on its backend.
struct ModelWeights {
  std::vector<LayerWeights> layers;
  Vector final_norm;
  std::shared_ptr<Matrix> head;
  std::shared_ptr<Matrix> embedding;  // The head itself, where they are tied.
  Vector rope_frequencies;
  int64_t bytes = 0;
};

// Reads only the rank's slices. Matrices keep their precision unless `dtype` is given. A tensor
// that is missing, misshapen or of no known use is an error.
absl::StatusOr<ModelWeights> LoadWeights(const ModelConfig& config, const Sharding& sharding,
                                         const WeightSource& source, std::optional<DType> dtype,
                                         Backend& backend);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_WEIGHTS_H_
