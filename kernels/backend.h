// The interface between the model and a device: memory, weights, and the coarse operations that a
// decoder needs.
//
// The "same tokens" promise rests on batch invariance: what an operation writes for a token depends
// on that token's inputs alone, never on the other tokens of the call, their number, or the number
// of threads. An accelerator is batch invariant only if it was opened as deterministic.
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
#include "kernels/delta_net.h"
#include "kernels/kv_pool.h"
#include "kernels/latent_attention.h"
#include "kernels/lora.h"
#include "kernels/sampling.h"
#include "kernels/stream_mixing.h"
#include "kernels/views.h"
#include "model/encoding.h"
#include "model/mlp.h"

namespace shardwell {

class Accelerator;

// The facts about a backend that its callers adapt to. The defaults describe a CPU.
struct BackendTraits {
  // The type of the views that pass between operations. The residual stream, the RoPE angles and
  // the logits are always float32.
  DType activation_dtype = DType::kF32;
  // A view's stride is a multiple of this many elements.
  int row_alignment = 1;
  // Logits are large, so they are computed for this many tokens at a time.
  int logit_rows = 32;
  // The most tokens and sequences in one step, unless the user sets other limits.
  int default_batch_tokens = 512;
  int default_batch_sequences = 128;
  // A forward pass of more tokens than this runs without a graph.
  int max_graph_tokens = 512;
  // The number of rows at which a matrix product's arithmetic takes as long as reading its weights:
  // the ridge point of the roofline. The draft policy uses it to estimate a step's time. The
  // default is that of two AVX2 cores, which is on the low side, since too low a figure only makes
  // drafts shorter.
  float balanced_rows = 3.8F;

  // Whether a token's results have the same bits in any batch.
  bool batch_invariant = true;
  // Whether they are also to be the same at every tensor-parallel size. An output of a product then
  // has the same bits whichever other outputs its matrix has, and so has an attention head.
  bool size_invariant = true;
  // Whether ranks split `o_proj` and `down_proj` by outputs (see worker/model/row_parallel.h). A
  // size-invariant backend needs that, and so does a matrix whose inputs cannot be cut.
  bool splits_by_outputs = true;
  // Whether weights and KV that are not quantised must have the type of the activations.
  bool single_dtype = false;
  // Whether views avoid strides at which their rows would compete for a few sets of a CPU's cache.
  bool pads_aliasing_strides = true;
  // Whether a small step takes about as long for each token as a large one does.
  bool constant_time_per_token = true;

  // Each flag below says that the backend implements a part of the Accelerator interface.
  //
  // The backend's memory is not the host's, and Accelerator::Memory measures it.
  bool has_device_memory = false;
  // The backend can capture a forward pass and replay it.
  bool has_graphs = false;
  // The backend's ranks exchange data without the host's help.
  bool has_collectives = false;
  // The backend has GpuFeatures, which a rank must check before it serves.
  bool has_fast_paths = false;
};

// A handle to loaded weights of shape [outputs, inputs] and their bias. Only the backend that
// loaded them knows their layout.
class Matrix {
 public:
  virtual ~Matrix() = default;
};

// Describes a weight matrix that is to be loaded, and how to read it. It has a row of `inputs`
// weights for each output.
struct MatrixSource {
  int outputs = 0;
  int inputs = 0;
  Encoding encoding;
  // One value for each output, or empty if the matrix has no bias.
  std::span<const float> bias;
  // Writes the given rows to `out`. A backend asks for a few rows at a time, so that loading needs
  // little memory, and may call this on several threads at once.
  std::function<absl::Status(Range rows, WeightPlanes out)> read;
  // If this is not empty, column k of the weights multiplies input input_order[k]. It is a
  // permutation that brings each group's inputs together, so only an encoding with groups has one.
  // A table for Embed has none.
  std::span<const int32_t> input_order;
};

// The memory that Backend::GatedMatMulExperts may overwrite. Each view has a row for each choice of
// an expert by a token.
struct ExpertScratch {
  View inputs;   // It has the stride of the tokens' rows.
  View gate_up;  // It has a column for each output of an expert's matrix.
};

// The kernels for one kind of device. Only one thread at a time may call a backend, and the backend
// must outlive every object that it makes.
//
// Operations take effect in the order of their calls, but may do so after the calls return. Await
// reports their errors. Views and raw pointers refer to the backend's memory unless a comment says
// otherwise. In the formulas below, x[t] is the row of view x for token t.
class Backend {
 public:
  virtual ~Backend() = default;

  // Returns a name for everything that decides how this backend rounds, such as "cpu-1-AVX2". It is
  // part of the numerics id.
  virtual std::string Numerics() const = 0;

  virtual BackendTraits traits() const = 0;
  // Returns the Accelerator interface. Call it only if the traits say that the backend has a part
  // of that interface.
  virtual Accelerator& accelerator() = 0;

  // Waits until every queued operation has finished, and reports any error among them.
  virtual absl::Status Await() = 0;

  // Allocates zeroed memory on the device.
  virtual absl::StatusOr<Buffer> Allocate(size_t bytes) = 0;
  // Works likewise, for memory that the ranks sum (see Collective::RegisterSymmetricMemory). All
  // ranks of a group must make the same calls.
  virtual absl::StatusOr<Buffer> AllocateSummed(size_t bytes) { return Allocate(bytes); }
  // Allocates the kind of host memory that a KvPool exports to and imports from fastest, such as
  // pinned memory.
  virtual absl::StatusOr<Buffer> AllocateTransferBuffer(size_t bytes) = 0;
  // Queues a copy to the device. The caller may reuse `host` as soon as this returns.
  virtual void Upload(const void* host, void* device, size_t bytes) = 0;
  // Waits as Await does, and copies from the device.
  virtual absl::Status Download(const void* device, void* host, size_t bytes) = 0;

  // Reads a matrix from `source`, and packs it for this backend's kernels.
  virtual absl::StatusOr<std::unique_ptr<Matrix>> LoadMatrix(const MatrixSource& source) = 0;
  // Loads one matrix for each expert, for MatMulExperts. They all have the same shape and encoding,
  // and no bias. Each has its own input order, or none.
  virtual absl::StatusOr<std::unique_ptr<Matrix>> LoadExperts(
      std::span<const MatrixSource> sources) = 0;
  // Returns the device memory that one page of a pool takes, including any padding.
  virtual size_t PageBytes(const KvShape& shape) const = 0;
  // Allocates a pool of `pages` pages.
  virtual absl::StatusOr<std::unique_ptr<KvPool>> CreateKvPool(const KvShape& shape, int pages) = 0;
  // Makes the attention kernels for layers like `layer`, in pools of this shape.
  virtual absl::StatusOr<std::unique_ptr<AttentionKernels>> CreateAttention(
      const AttentionLayer& layer, const KvShape& shape, const BatchLimits& limits) = 0;
  // Allocates a pool for the other mixers, whose pages take exactly the bytes of their shape.
  virtual absl::StatusOr<std::unique_ptr<FlatPool>> CreateFlatPool(const FlatShape& shape,
                                                                   int pages) = 0;
  // These make the kernels of the other mixers, and of a residual with several streams.
  virtual absl::StatusOr<std::unique_ptr<LatentKernels>> CreateLatentAttention(
      const LatentShape& shape, const BatchLimits& limits) = 0;
  virtual absl::StatusOr<std::unique_ptr<StreamKernels>> CreateStreamMixing(
      const HyperConnectionConfig& config) = 0;
  virtual absl::StatusOr<std::unique_ptr<DeltaNetKernels>> CreateDeltaNet(
      const DeltaNetShape& shape, const BatchLimits& limits) = 0;
  // Makes the slots of LoRA adapters, and their kernels for batches of up to `max_tokens` tokens.
  virtual absl::StatusOr<std::unique_ptr<LoraKernels>> CreateLora(const LoraLayout& layout,
                                                                  int max_tokens) = 0;

  // Looks up the embeddings of the batch's tokens. `table` has rows only for the token ids in
  // `held`, which are this rank's share of the vocabulary. out[t] is the row for token t's id, or
  // zeros if the table does not hold that id.
  virtual void Embed(const Matrix& table, Range held, const BatchView& batch, View out) = 0;

  // Computes the RoPE factors for each token's position. The first half of out[t] is amplitude *
  // cos(position * frequencies[i]), and the second half has the sines likewise.
  virtual void RopeAngles(const BatchView& batch, const float* frequencies, float amplitude,
                          View out) = 0;

  // Adds a sublayer's output to the residual stream and applies an RMS norm, as one operation.
  // First residual = (residual + delta) * step.scale, and then out = rms_norm(residual) *
  // step.weight. `delta` may be an empty view.
  virtual void AddAndNorm(View delta, View residual, const NormOptions& step, View out) = 0;

  // Computes out = in * transpose(weights) + bias. On an accelerator, `in` and `out` must be whole
  // rows of views from AllocateView, and nothing but MatMul may write to the padding of a row.
  virtual void MatMul(View in, const Matrix& weights, View out) = 0;

  // Multiplies each of `heads` heads by a matrix of its own. `matrices` is a result of LoadExperts
  // with floats. The heads' inputs lie side by side in a row of `in`, and their outputs in `out`.
  virtual void MatMulHeads(View in, const Matrix& matrices, int heads, View out) = 0;

  // Applies the activation of a gated MLP (SwiGLU or GeGLU). A row of `gate_up` has the gates and
  // the ups that `gating` combines.
  virtual void Gate(const Gating& gating, View gate_up, View out) = 0;

  // Gives the bits of MatMul into `gate_up`, and then Gate into `out`. A backend may fuse the two,
  // so `gate_up` is undefined afterwards.
  virtual void GatedMatMul(const Gating& gating, View in, const Matrix& weights, View gate_up,
                           View out);

  // Computes values = values * sigmoid(logits) in place. `logits` either has the shape and type of
  // `values`, or is one column of float32, which then gates each whole row.
  virtual void MultiplyBySigmoid(View logits, View values) = 0;

  // Chooses each token's experts from the router's float32 logits, and fills `routes`. `bias` has a
  // value for each expert, or is null. A token gets distinct experts even if its logits are not
  // finite. A backend that splits by outputs orders each expert's rows by token, since ranks
  // exchange them.
  virtual void Route(const Routing& routing, const float* bias, View logits,
                     const Routes& routes) = 0;

  // Works like MatMul, but multiplies each row by the matrix of its own expert. `in` and `out` have
  // a row for each choice in `routes`, grouped by expert. `experts` has the matrices of
  // routes.held, and the rows of other experts are left alone.
  virtual void MatMulExperts(View in, const Matrix& experts, const Routes& routes, View out) = 0;

  // Multiplies each such row by its expert's scale, and adds its expert's biases, in place.
  virtual void AdjustExperts(const ExpertTerms& terms, const Routes& routes, View rows) = 0;

  // Computes the first half of the experts' MLPs. `in` has a row for each token, and `out` for each
  // choice. It gives the bits of CopyRows, MatMulExperts, AdjustExperts with `biases` unless that
  // is null, and Gate. A backend may fuse them, and may leave the rows of other ranks' experts
  // alone.
  virtual void GatedMatMulExperts(const Gating& gating, View in, const Matrix& experts,
                                  const float* biases, const Routes& routes,
                                  const ExpertScratch& scratch, View out);

  // Combines the experts' outputs: out[t] is the weighted sum of token t's rows in `rows`, taken in
  // the order of its choices, and leaving out the experts that are not in routes.held. If
  // `accumulate` is true, the sum is added to what `out` already holds.
  virtual void SumExperts(View rows, const Routes& routes, bool accumulate, View out) = 0;

  // Copies the rows that `moves` lists from `in` to `out`, as a gather, a scatter or both. No row
  // may be both read and written.
  virtual void CopyRows(View in, const RowMoves& moves, View out) = 0;

  // Applies soft-capping in place: logits = cap * tanh(logits / cap).
  virtual void CapLogits(float cap, View logits) = 0;

  // Expands logits over a part of the vocabulary to the whole of it: out[t][c] = in[t][columns[c]],
  // or kAbsentLogit where columns[c] is -1.
  virtual void SpreadLogits(View in, const int32_t* columns, View out) = 0;

  // Samples row i of `logits` with the parameters rows[i], into out[i]. It may overwrite the
  // logits. `rows` and `out` are in host memory. It waits as Await does.
  virtual absl::Status SampleRows(View logits, std::span<const SampleRow> rows,
                                  std::span<Sample> out) = 0;
};

// A view together with the memory that it points at.
struct OwnedView {
  View view;
  Buffer memory;
};

// Allocates a zeroed view, whose stride suits the backend.
absl::StatusOr<OwnedView> AllocateView(Backend& backend, int rows, int cols, DType dtype);
// Works likewise, with Backend::AllocateSummed.
absl::StatusOr<OwnedView> AllocateSummedView(Backend& backend, int rows, int cols, DType dtype);

// Copies `values` to new memory of the backend, and returns an owning pointer to that memory.
template <typename T>
absl::StatusOr<std::shared_ptr<const T>> UploadArray(Backend& backend, std::span<const T> values) {
  const absl::StatusOr<Buffer> buffer = backend.Allocate(values.size_bytes());
  if (!buffer.ok()) return buffer.status();
  backend.Upload(values.data(), buffer->get(), values.size_bytes());
  return std::static_pointer_cast<const T>(*buffer);
}

// Routes together with the memory that their arrays point at.
struct OwnedRoutes {
  Routes routes;
  Buffer memory;
};

// Allocates the arrays that Backend::Route fills, for at most `tokens` tokens. The routes hold
// every expert.
absl::StatusOr<OwnedRoutes> AllocateRoutes(Backend& backend, const Routing& routing, int tokens);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_BACKEND_H_
