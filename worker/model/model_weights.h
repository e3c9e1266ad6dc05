#ifndef SHARDWELL_WORKER_MODEL_MODEL_WEIGHTS_H_
#define SHARDWELL_WORKER_MODEL_MODEL_WEIGHTS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/weights.h"
#include "kernels/backend.h"
#include "model/model_config.h"
#include "worker/model/sharding.h"
#include "worker/model/tensor_loader.h"

namespace shardwell {

struct MlpWeights {
  int units = 0;  // On this rank; 0 if the layer has no such MLP.
  std::unique_ptr<Matrix> gate_up;
  std::unique_ptr<Matrix> down;
};

struct LayerWeights {
  LayerConfig config;
  Vector attention_norm;
  std::unique_ptr<Matrix> qkv;
  Vector query_norm;
  Vector key_norm;
  std::unique_ptr<Matrix> output;
  Vector attention_output_norm;
  Vector mlp_norm;
  MlpWeights dense;  // In a routed layer, the shared expert.
  std::unique_ptr<Matrix> router;
  Vector router_bias;
  MlpWeights experts;
  Vector mlp_output_norm;
  float scale = 1;  // Of the residual, after the layer.
};

struct MtpWeights {
  Vector embedding_norm;
  Vector state_norm;
  std::unique_ptr<Matrix> join;
  LayerWeights layer;
  Vector final_norm;
  // The output head's rows for ModelConfig::draft_tokens. Null to draft with all of it.
  std::unique_ptr<Matrix> head;
};

// One rank's slice, on its backend.
struct ModelWeights {
  std::vector<LayerWeights> layers;
  Vector final_norm;
  std::shared_ptr<Matrix> head;
  std::shared_ptr<Matrix> embedding;  // The head itself, where they are tied.
  std::optional<MtpWeights> mtp;
  int64_t bytes = 0;

  // Whether it is an output head or a router, whose products are float32.
  bool MakesLogits(const Matrix* matrix) const;
};

struct WeightSources {
  const WeightSource& model;
  const WeightSource* mtp = nullptr;  // Null if the head, where one is used, is the model's own.
};

// Keeps only the rank's slices. A tensor that is missing, misshapen or of no known use is an error.
absl::StatusOr<ModelWeights> LoadWeights(const ModelConfig& config, const Sharding& sharding,
                                         const WeightSources& sources, WeightFormat format,
                                         Backend& backend,
                                         const MatrixObserver& observer = nullptr);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_MODEL_WEIGHTS_H_
