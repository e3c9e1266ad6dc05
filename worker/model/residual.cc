#include "worker/model/residual.h"

#include "base/status.h"

namespace shardwell {

void Residual::StartFromStream(float scale) {
  pending_ = {.scale = scale};
  pending_delta_ = View();
}

void Residual::StartFromDelta() {
  pending_ = {.replaces_residual = true};
  pending_delta_ = delta_;
}

void Residual::AddDelta(const float* norm_weight, float scale) {
  pending_ = {.delta_weight = norm_weight, .scale = scale};
  pending_delta_ = delta_;
}

void Residual::ReadStreams(const HyperConnection* connection) {
  if (uses_streams_) {
    streams_.Write(pending_delta_);
  } else {
    streams_.Start(stream_);
  }
  uses_streams_ = connection != nullptr;
  if (uses_streams_) {
    streams_.Read(*connection, stream_);
  } else {
    streams_.Finish(stream_);
  }
  StartFromStream(/*scale=*/1);
}

void Residual::Norm(const float* weight, View out, const HyperConnection* connection) {
  if (uses_streams_ || connection != nullptr) ReadStreams(connection);
  pending_.weight = weight;
  pending_.epsilon = epsilon_;
  backend_.AddAndNorm(pending_delta_, stream_, pending_, out);
  StartFromStream(/*scale=*/1);
}

View Residual::Norm(const float* weight, const HyperConnection* connection) {
  Norm(weight, normed_, connection);
  return normed_;
}

absl::Status ResidualBuffers::Allocate(int max_tokens, bool is_summed) {
  const int width = config_.hidden_size;
  const DType activation_dtype = backend_.traits().activation_dtype;
  ASSIGN_OR_RETURN(stream_, AllocateView(backend_, max_tokens, width, DType::kF32));
  ASSIGN_OR_RETURN(normed_, AllocateView(backend_, max_tokens, width, activation_dtype));
  const auto allocate_delta = is_summed ? AllocateSummedView : AllocateView;
  ASSIGN_OR_RETURN(delta_, allocate_delta(backend_, max_tokens, width, activation_dtype));
  return streams_.Allocate(max_tokens);
}

Residual ResidualBuffers::For(int tokens) const {
  const Range rows{0, tokens};
  return {backend_,
          streams_,
          config_.norm_epsilon,
          stream_.view.Rows(rows),
          delta_.view.Rows(rows),
          normed_.view.Rows(rows)};
}

}  // namespace shardwell
