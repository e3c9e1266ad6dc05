#include "worker/model/dense_mlp.h"

#include "base/status.h"

namespace shardwell {

std::vector<Slice> SliceGateAndUp(const std::string& prefix, int hidden_size, int intermediate_size,
                                  Range units) {
  return {SplitOutputs(prefix + "gate_proj", intermediate_size, hidden_size, units),
          SplitOutputs(prefix + "up_proj", intermediate_size, hidden_size, units)};
}

absl::StatusOr<int> DenseMlp::LoadLayer(const std::string& prefix, TensorLoader& loader) {
  const std::vector<Slice> gate_up = SliceGateAndUp(prefix, config_.hidden_size, intermediate_size_,
                                                    sharding_.MlpShare(intermediate_size_));
  const bool has_bias = config_.mlp_bias;
  Weights& weights = layers_.emplace_back();
  ASSIGN_OR_RETURN(weights.gate_up,
                   loader.LoadLinear(gate_up, {.has_bias = has_bias, .is_gated = true}));
  ASSIGN_OR_RETURN(weights.down,
                   loader.LoadLinear({down_.SliceOf(prefix + "down_proj")},
                                     {.has_bias = has_bias, .role = MatrixRole::kDown}));
  return static_cast<int>(layers_.size()) - 1;
}

absl::Status DenseMlp::Allocate(int max_tokens) {
  if (layers_.empty()) return absl::OkStatus();
  const int share = sharding_.MlpShare(intermediate_size_).size();
  const DType activation_dtype = backend_.traits().activation_dtype;
  ASSIGN_OR_RETURN(gate_up_, AllocateView(backend_, max_tokens, 2 * share, activation_dtype));
  RETURN_IF_ERROR(down_.AllocateInputs(max_tokens));
  return down_.AllocateOutputs(max_tokens);
}

absl::Status DenseMlp::Run(const Pass& pass, int layer, const FeedForwardInput& in, View out) {
  RETURN_IF_ERROR(RunOwnPart(pass, layer, in.normed, down_.OwnOutputs(out)));
  return down_.Combine(pass.collective, out);
}

absl::Status DenseMlp::RunOwnPart(const Pass& pass, int layer, View normed, View own_outputs) {
  const View gate_up = gate_up_.view.Rows({0, normed.rows});
  const Weights& weights = layers_[layer];
  weights.gate_up.GatedMatMul(pass, config_.gating, normed, gate_up, down_.OwnInputs(normed.rows));
  return down_.RunOwnPart(pass, weights.down, own_outputs);
}

Cost DenseMlp::cost() const { return {.weights = 3.0 * config_.hidden_size * intermediate_size_}; }

}  // namespace shardwell
