#include "worker/model/dense_mlp.h"

#include "base/status.h"

namespace shardwell {

MlpSlices SliceMlp(const std::string& prefix, int hidden_size, int intermediate_size,
                   const Sharding& sharding) {
  const Range share = sharding.Share(intermediate_size);
  return {.gate_up = {SplitOutputs(prefix + "gate_proj", intermediate_size, hidden_size, share),
                      SplitOutputs(prefix + "up_proj", intermediate_size, hidden_size, share)},
          .down = {SplitInputs(prefix + "down_proj", hidden_size, intermediate_size, share)}};
}

absl::StatusOr<int> DenseMlp::LoadLayer(const std::string& prefix, TensorLoader& loader) {
  const MlpSlices slices = SliceMlp(prefix, config_.hidden_size, intermediate_size_, sharding_);
  const TensorLoader::MatrixOptions options{.has_bias = config_.mlp_bias};
  Weights& weights = layers_.emplace_back();
  ASSIGN_OR_RETURN(weights.gate_up, loader.LoadMatrix(slices.gate_up, options));
  ASSIGN_OR_RETURN(weights.down, loader.LoadMatrix(slices.down, options));
  return static_cast<int>(layers_.size()) - 1;
}

absl::Status DenseMlp::Allocate(int max_tokens) {
  if (layers_.empty()) return absl::OkStatus();
  const int share = sharding_.Share(intermediate_size_).size();
  const DType activation_dtype = backend_.traits().activation_dtype;
  ASSIGN_OR_RETURN(gate_up_, AllocateView(backend_, max_tokens, 2 * share, activation_dtype));
  ASSIGN_OR_RETURN(activated_, AllocateView(backend_, max_tokens, share, activation_dtype));
  return absl::OkStatus();
}

View DenseMlp::Activate(int layer, View normed) {
  const View gate_up = gate_up_.view.Rows({0, normed.rows});
  const View activated = activated_.view.Rows({0, normed.rows});
  backend_.MatMul(normed, *layers_[layer].gate_up, gate_up);
  backend_.Gate(config_.activation, gate_up, activated);
  return activated;
}

absl::Status DenseMlp::Run(const Pass& pass, int layer, View normed, View out) {
  return pass.RowParallel(Activate(layer, normed), *layers_[layer].down, out);
}

void DenseMlp::RunWithoutSum(int layer, View normed, View out) {
  backend_.MatMul(Activate(layer, normed), *layers_[layer].down, out);
}

Cost DenseMlp::cost() const { return {.weights = 3.0 * config_.hidden_size * intermediate_size_}; }

}  // namespace shardwell
