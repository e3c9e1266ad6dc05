// The gated MLP, down(activation(gate(x)) * up(x)), as a FeedForward. Each rank holds a share of
// its intermediate size.
#ifndef SHARDWELL_WORKER_MODEL_DENSE_MLP_H_
#define SHARDWELL_WORKER_MODEL_DENSE_MLP_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/model_config.h"
#include "worker/model/layer.h"
#include "worker/model/row_parallel.h"
#include "worker/model/sharding.h"

namespace shardwell {

// Returns the slices of `gate_proj` and `up_proj` that compute the given units of a gated MLP.
std::vector<Slice> SliceGateAndUp(const std::string& prefix, int hidden_size, int intermediate_size,
                                  Range units);

class DenseMlp final : public FeedForward {
 public:
  // The references must outlive the MLP.
  DenseMlp(const ModelConfig& config, int intermediate_size, const Sharding& sharding,
           Backend& backend)
      : config_(config),
        intermediate_size_(intermediate_size),
        sharding_(sharding),
        backend_(backend),
        down_(sharding.MlpSharesOf(intermediate_size), config.hidden_size, sharding, backend) {}

  absl::StatusOr<int> LoadLayer(const std::string& prefix, TensorLoader& loader) override;
  absl::Status Allocate(int max_tokens) override;
  absl::Status Run(const Pass& pass, int layer, const FeedForwardInput& in, View out) override;
  Cost cost() const override;

  // Writes only this rank's part of the output, to a view like RowParallel::OwnOutputs. It is for a
  // caller that adds more to that part before the ranks combine theirs.
  absl::Status RunOwnPart(const Pass& pass, int layer, View normed, View own_outputs);

 private:
  struct Weights {
    Linear gate_up;
    Linear down;
  };

  const ModelConfig& config_;
  const int intermediate_size_;
  const Sharding& sharding_;
  Backend& backend_;
  RowParallel down_;
  std::vector<Weights> layers_;
  OwnedView gate_up_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_DENSE_MLP_H_
