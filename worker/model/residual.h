// The residual stream of a transformer.
#ifndef SHARDWELL_WORKER_MODEL_RESIDUAL_H_
#define SHARDWELL_WORKER_MODEL_RESIDUAL_H_

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "model/model_config.h"
#include "worker/model/residual_streams.h"

namespace shardwell {

// The residual stream of one forward pass. It is a small value that points into ResidualBuffers.
//
// A mixer or a feed-forward writes its output to delta(), and AddDelta then adds it to the stream.
// The addition is put off until the next Norm, so that one kernel does both.
//
// A sublayer that has a hyper-connection works on ResidualStreams instead, and stream() is then
// only what it reads of them. The first such Norm spreads the stream over them, and the next Norm
// without a connection takes their mean.
class Residual {
 public:
  Residual(Backend& backend, const ResidualStreams& streams, float epsilon, View stream, View delta,
           View normed)
      : backend_(backend),
        streams_(streams),
        epsilon_(epsilon),
        stream_(stream),
        delta_(delta),
        normed_(normed) {}

  View stream() const { return stream_; }
  View delta() const { return delta_; }

  // Each of these three calls must be followed by a Norm.
  //
  // Starts from what has been written to stream(), times `scale`.
  void StartFromStream(float scale);
  // Starts from what has been written to delta(), and forgets the stream so far.
  void StartFromDelta();
  // Adds delta() to the stream, and multiplies the sum by `scale`. Unless `norm_weight` is null,
  // the delta first gets an RMS norm with those weights.
  void AddDelta(const float* norm_weight, float scale = 1);

  // Writes the RMS norm of the stream to `out`.
  void Norm(const float* weight, View out, const HyperConnection* connection = nullptr);
  // Returns the RMS norm of the stream, in a view that lasts until the next call.
  View Norm(const float* weight, const HyperConnection* connection = nullptr);

 private:
  // Brings the streams up to date, and leaves in stream() what the next Norm is to norm.
  void ReadStreams(const HyperConnection* connection);

  Backend& backend_;
  const ResidualStreams& streams_;
  const float epsilon_;
  const View stream_;
  const View delta_;
  const View normed_;
  // What the next Norm does before it norms. The view is empty if there is no delta to add.
  NormOptions pending_;
  View pending_delta_;
  bool uses_streams_ = false;
};

// Owns the memory of a Residual, for as many tokens as a step may have.
class ResidualBuffers {
 public:
  ResidualBuffers(const ModelConfig& config, Backend& backend)
      : config_(config), backend_(backend) {}

  // `is_summed` says whether several ranks add up the deltas.
  absl::Status Allocate(int max_tokens, bool is_summed);

  // Returns the residual for a pass of `tokens` tokens.
  Residual For(int tokens) const;

 private:
  const ModelConfig& config_;
  Backend& backend_;
  ResidualStreams streams_{config_, backend_};
  OwnedView stream_;
  OwnedView delta_;
  OwnedView normed_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_RESIDUAL_H_
