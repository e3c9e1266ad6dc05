// The gated MLP, down(activation(gate(x)) * up(x)), as a FeedForward. Each rank holds a share of
// its intermediate size.
#ifndef SHARDWELL_WORKER_MODEL_DENSE_MLP_H_
#define SHARDWELL_WORKER_MODEL_DENSE_MLP_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/model_config.h"
#include "worker/model/layer.h"
#include "worker/model/sharding.h"

namespace shardwell {

// A rank's slices of one gated MLP.
struct MlpSlices {
  std::vector<Slice> gate_up;
  std::vector<Slice> down;
};

MlpSlices SliceMlp(const std::string& prefix, int hidden_size, int intermediate_size,
                   const Sharding& sharding);

class DenseMlp final : public FeedForward {
 public:
  // The references must outlive the MLP.
  DenseMlp(const ModelConfig& config, int intermediate_size, const Sharding& sharding,
           Backend& backend)
      : config_(config),
        intermediate_size_(intermediate_size),
        sharding_(sharding),
        backend_(backend) {}

  absl::StatusOr<int> LoadLayer(const std::string& prefix, TensorLoader& loader) override;
  absl::Status Allocate(int max_tokens) override;
  absl::Status Run(const Pass& pass, int layer, View normed, View out) override;
  Cost cost() const override;

  // Writes only this rank's term of the output, for a caller that adds more to it before the sum
  // over the ranks.
  void RunWithoutSum(int layer, View normed, View out);

 private:
  struct Weights {
    std::unique_ptr<Matrix> gate_up;
    std::unique_ptr<Matrix> down;
  };

  // Returns this rank's share of activation(gate(x)) * up(x).
  View Activate(int layer, View normed);

  const ModelConfig& config_;
  const int intermediate_size_;
  const Sharding& sharding_;
  Backend& backend_;
  std::vector<Weights> layers_;
  OwnedView gate_up_;
  OwnedView activated_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_DENSE_MLP_H_
