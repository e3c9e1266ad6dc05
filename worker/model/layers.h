#ifndef SHARDWELL_WORKER_MODEL_LAYERS_H_
#define SHARDWELL_WORKER_MODEL_LAYERS_H_

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/accelerator.h"
#include "kernels/backend.h"
#include "kernels/collective.h"
#include "model/model_config.h"
#include "worker/model/model_weights.h"
#include "worker/model/sharding.h"

namespace shardwell {

// What a pass runs on.
struct Pass {
  const BatchView& batch;
  const KvPools& pools;
  Collective& collective;
};

// What the layers of a class have in common on one rank. It points into `groups`, and has no norm
// weights, key angles or plan.
AttentionLayer DescribeAttention(const ModelConfig& config, LayerClass layer_class,
                                 std::span<const Range> groups);

// What RopeAngles gives for the positions from 0 up to `count`.
absl::StatusOr<OwnedView> AnglesOfPositions(Backend& backend, const Rope& rope, int count);

// The steps of a transformer on one rank, over one residual stream. What a step adds to the
// residual waits for the next norm, which adds it in the same operation.
class Layers {
 public:
  // The references must outlive it.
  Layers(const ModelConfig& config, const Sharding& sharding, Backend& backend)
      : config_(config), sharding_(sharding), backend_(backend) {}

  absl::Status Allocate(DType kv_dtype, const BatchLimits& limits);

  // With no layers for a class that the model lacks.
  const ByClass<KvShape>& kv_shapes() const { return kv_shapes_; }

  // Before a pass that attends in these layers, or a replay of one.
  void Plan(LayerClass layer_class, std::span<const Range> runs);
  // In a pass, before its first layer of the class.
  void Turn(LayerClass layer_class, const BatchView& batch);

  // Each of these two starts the stream anew: from the tokens, or from what is in delta().
  absl::Status Embed(const Matrix& table, const Pass& pass);
  void StartFromDelta() { pending_ = {.replaces = true}; }
  View delta(int rows) const { return delta_.Rows({0, rows}); }

  void Norm(const Vector& weight, View out);
  // A layer is these two. The first only writes its KV.
  void Store(const LayerWeights& layer, const Pass& pass);
  absl::Status Finish(const LayerWeights& layer, const Pass& pass);

 private:
  struct Mixer {
    std::vector<Range> groups;
    AttentionLayer layer;  // Without what differs between the class's layers.
    std::unique_ptr<AttentionPlan> plan;
    Vector frequencies;
    View angles;
    View qkv;
    View attended;
  };
  struct MlpScratch {
    View gate_up;
    View activated;
  };

  absl::StatusOr<View> NewView(int rows, int cols, DType dtype);
  absl::StatusOr<MlpScratch> NewMlpScratch(int rows, int units);
  absl::Status AllocateMixer(LayerClass layer_class, DType kv_dtype, const BatchLimits& limits);
  absl::Status AllocateMlps(int tokens);
  AttentionLayer AttentionOf(const LayerWeights& layer) const;
  void RunMlp(const MlpWeights& mlp, int tokens);
  void RunExperts(const LayerWeights& layer, const BatchView& batch);

  const ModelConfig& config_;
  const Sharding& sharding_;
  Backend& backend_;
  ByClass<KvShape> kv_shapes_;
  std::vector<Buffer> buffers_;
  View residual_;
  View normed_;
  View delta_;
  NormStep pending_;
  bool has_delta_ = true;
  ByClass<Mixer> mixers_;
  std::map<int, MlpScratch> mlps_;  // By units.
  View router_logits_;
  Routes routes_;
  View expert_rows_;  // The experts' inputs, and then their outputs.
  MlpScratch experts_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_LAYERS_H_
