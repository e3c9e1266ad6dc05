// A device, as the coarse operations that a decoder needs.
//
// The invariant behind "same tokens": what an operation writes for a token depends on that token's
// inputs alone, never on the other tokens of the call, their number, or the number of threads. An
// accelerator keeps it only if it was opened as deterministic.
#ifndef SHARDWELL_KERNELS_BACKEND_H_
#define SHARDWELL_KERNELS_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "base/dtype.h"
#include "base/types.h"
#include "kernels/attention.h"
#include "kernels/buffer.h"
#include "kernels/kv_pool.h"
#include "kernels/sampling.h"
#include "kernels/views.h"
#include "model/encoding.h"
#include "model/mlp.h"

namespace shardwell {

class Accelerator;

struct BackendTraits {
  // Of the views between operations. The residual, the angles and the logits are always float32.
  DType activations = DType::kF32;
  int row_alignment = 1;  // A view's stride is a multiple of this.
  int logit_rows = 32;    // Logits are large, so they are made this many rows at a time.
  // What a step may hold, unless the user says otherwise.
  int default_batch_tokens = 512;
  int default_batch_sequences = 128;
  // A pass of more tokens runs without a graph.
  int max_graph_tokens = 512;
  // The rows at which a product's arithmetic takes as long as reading its weights. This is that of
  // two AVX2 cores, which is on the low side: too low a figure only makes drafts shorter.
  float balanced_rows = 3.8F;

  // Whether a token's results have the same bits in any batch.
  bool batch_invariant = true;
  // Whether weights and KV must have the type of the activations.
  bool single_dtype = false;
  // Whether views avoid strides at which their rows would compete for a few sets of a CPU's cache.
  bool pads_aliasing_strides = true;
  // Whether a small step takes about as long for each token as a large one does.
  bool constant_time_per_token = true;

  // Each of these says that the backend has a part of the Accelerator interface.
  bool has_device_memory = false;  // Its memory is not the host's, and it can measure it.
  bool has_graphs = false;         // It can capture a forward pass and replay it.
  bool has_collectives = false;    // Its ranks exchange data without the host's help.
  bool has_fast_paths = false;     // It has GpuFeatures, which a rank must check before it serves.
};

// Weights [outputs, inputs] and their bias, in a layout that is the backend's own.
class Matrix {
 public:
  virtual ~Matrix() = default;
};

struct MatrixSource {
  int outputs = 0;
  int inputs = 0;
  Encoding encoding;
  std::span<const float> bias;  // Empty for none.
  // Writes some whole rows. A backend asks for a few at a time, so loading needs little memory,
  // and may ask on several threads.
  std::function<absl::Status(Range rows, WeightPlanes out)> read;
};

// One thread at a time calls a backend. It outlives all that it makes. Operations take effect in
// order, but may do so after their calls return; Await reports their errors.
class Backend {
 public:
  virtual ~Backend() = default;

  // Names all that decides this backend's bits, such as "cpu-1-AVX2".
  virtual std::string Numerics() const = 0;

  virtual BackendTraits traits() const = 0;
  // Only a backend whose traits promise a part of that interface may be asked for it.
  virtual Accelerator& accelerator() = 0;

  // Waits for every operation so far.
  virtual absl::Status Await() = 0;

  // Zeroed.
  virtual absl::StatusOr<Buffer> Allocate(size_t bytes) = 0;
  // The host memory that a KvPool exports to and imports from fastest.
  virtual absl::StatusOr<Buffer> AllocateTransfer(size_t bytes) = 0;
  // `host` may be reused at once.
  virtual void Upload(const void* host, void* device, size_t bytes) = 0;
  // Awaits.
  virtual absl::Status Download(const void* device, void* host, size_t bytes) = 0;

  virtual absl::StatusOr<std::unique_ptr<Matrix>> LoadMatrix(const MatrixSource& source) = 0;
  // One matrix for each expert, all of one shape and with no bias.
  virtual absl::StatusOr<std::unique_ptr<Matrix>> LoadExperts(
      std::span<const MatrixSource> sources) = 0;
  virtual size_t PageBytes(const KvShape& shape) const = 0;
  virtual absl::StatusOr<std::unique_ptr<KvPool>> CreateKvPool(const KvShape& shape, int pages) = 0;
  // Makes the attention kernels for layers like `layer`, in pools of this shape.
  virtual absl::StatusOr<std::unique_ptr<AttentionKernels>> CreateAttention(
      const AttentionLayer& layer, const KvShape& shape, const BatchLimits& limits) = 0;

  // out[t] = the table's row for token t, or zeros if the token is outside `held`, the ids whose
  // rows the table has.
  virtual void Embed(const Matrix& table, Range held, const BatchView& batch, View out) = 0;

  // out[t] = the cosines, then the sines, of position * frequencies[i], times `amplitude`.
  virtual void RopeAngles(const BatchView& batch, const float* frequencies, float amplitude,
                          View out) = 0;

  // residual = (residual + delta) * scale, where `delta` may be empty; then
  // out = rms_norm(residual) * weight.
  virtual void AddAndNorm(View delta, View residual, const NormStep& step, View out) = 0;

  // out = in * transpose(weights) + bias. On an accelerator, both are whole rows of views from
  // AllocateView, and nothing but MatMul writes to the padding of a row.
  virtual void MatMul(View in, const Matrix& weights, View out) = 0;

  // out = activation(first half of a row) * second half.
  virtual void Gate(Activation activation, View gate_up, View out) = 0;

  // Fills `routes` from the router's float32 logits. `bias` may be null. Logits that are not finite
  // still choose distinct experts.
  virtual void Route(const Routing& routing, const float* bias, View logits,
                     const Routes& routes) = 0;

  // As MatMul, but each row by its own expert's matrix.
  virtual void MatMulExperts(View in, const Matrix& experts, const Routes& routes, View out) = 0;

  // out[t] = the weighted sum of token t's rows, in the order of its choices; added to what is
  // there if `adds`.
  virtual void SumExperts(View rows, const Routes& routes, bool adds, View out) = 0;

  // The lists are in the backend's memory. No row is both read and written.
  virtual void CopyRows(View in, const RowMoves& moves, View out) = 0;

  // logits = cap * tanh(logits / cap).
  virtual void CapLogits(float cap, View logits) = 0;

  // out[r][c] = in[r][columns[c]], or kAbsentLogit where that is -1. `columns` is in the backend's
  // memory.
  virtual void SpreadLogits(View in, const int32_t* columns, View out) = 0;

  // Samples each row of `logits`, which it may overwrite. `rows` and `out` are in host memory.
  // Awaits.
  virtual absl::Status SampleRows(View logits, std::span<const SampleRow> rows,
                                  std::span<Sample> out) = 0;
};

struct OwnedView {
  View view;
  Buffer memory;
};

absl::StatusOr<OwnedView> AllocateView(Backend& backend, int rows, int cols, DType dtype);

template <typename T>
absl::StatusOr<std::shared_ptr<const T>> UploadArray(Backend& backend, std::span<const T> values) {
  const absl::StatusOr<Buffer> buffer = backend.Allocate(values.size_bytes());
  if (!buffer.ok()) return buffer.status();
  backend.Upload(values.data(), buffer->get(), values.size_bytes());
  return std::static_pointer_cast<const T>(*buffer);
}

struct OwnedRoutes {
  Routes routes;
  Buffer memory;
};

absl::StatusOr<OwnedRoutes> AllocateRoutes(Backend& backend, const Routing& routing, int tokens);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_BACKEND_H_
