// The CUDA backend. It launches the row kernels itself, and delegates the other operations to the
// classes in this folder's subfolders.
#include "kernels/cuda/cuda_backend.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_replace.h"
#include "kernels/accelerator.h"
#include "kernels/cuda/attention/paged_attention.h"
#include "kernels/cuda/collective/guarded_communicator.h"
#include "kernels/cuda/collective/nccl_collective.h"
#include "kernels/cuda/delta_net/device_delta_net.h"
#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/gemm/device_matrix.h"
#include "kernels/cuda/gemm/matmul.h"
#include "kernels/cuda/gemm/quantized_matmul.h"
#include "kernels/cuda/hyper_connections/device_stream_mixing.h"
#include "kernels/cuda/latent/device_latent_attention.h"
#include "kernels/cuda/latent/latent_params.h"
#include "kernels/cuda/lora/device_lora.h"
#include "kernels/cuda/pages/device_flat_pool.h"
#include "kernels/cuda/pages/page_pool.h"
#include "kernels/cuda/rows/row_params.h"
#include "kernels/cuda/sampling/device_sampler.h"

namespace shardwell {
namespace cuda {
namespace {

// Raise this with any change to the bits that a kernel writes. It is part of the numerics id, under
// which stored blocks are filed.
constexpr int kKernelRevision = 3;

constexpr GpuFeatures kHopperFeatures = {GpuFeature::kFlashInferPrefill, GpuFeature::kFlashInferMla,
                                         GpuFeature::kCublasLtFp8, GpuFeature::kCutlassExperts};

// The kernels need cp.async and bfloat16 Mma, which came with sm_80.
constexpr int kMinCapability = 80;

bool CanGateInEpilogue(const Gating& gating, const DeviceMatrix& matrix) {
  return !gating.interleaved && !matrix.encoding.quantized();
}

// A captured CUDA graph, which replays on the backend's queue.
class RecordedGraph final : public Graph {
 public:
  RecordedGraph(Queue& queue, std::unique_ptr<CapturedGraph> recording)
      : queue_(queue), recording_(std::move(recording)) {}

  void Replay() override { queue_.Replay(*recording_); }

 private:
  Queue& queue_;
  const std::unique_ptr<CapturedGraph> recording_;
};

// All operations go to one Queue, which keeps the first error until Await reports it.
class CudaBackend final : public Backend, public Accelerator {
 public:
  CudaBackend(const CudaOptions& options, const GpuInfo& gpu, std::string numerics,
              std::unique_ptr<Device> device, std::unique_ptr<Queue> queue)
      : options_(options),
        multiprocessors_(gpu.multiprocessors),
        numerics_(std::move(numerics)),
        device_(std::move(device)),
        queue_(std::move(queue)) {}

  // Looks up the kernels, and allocates the products' workspace and the loader's buffers.
  absl::Status Init(const Versions& versions) {
    collective_tools_.symmetric.is_supported = versions.nccl >= kFirstNcclWithSoundSymmetricKernels;
    UseFeatures(options_.features);
    ASSIGN_OR_RETURN(memory_at_start_, device_->Memory());
    const std::string type = VariantOf(options_.dtype);
    RETURN_IF_ERROR(embed_.Find(*device_, type));
    RETURN_IF_ERROR(angles_.Find(*device_));
    RETURN_IF_ERROR(norm_.Find(*device_, type));
    RETURN_IF_ERROR(multiply_heads_.Find(*device_, type));
    RETURN_IF_ERROR(gate_.Find(*device_, type));
    RETURN_IF_ERROR(sigmoid_gate_.Find(*device_, type));
    RETURN_IF_ERROR(cap_.Find(*device_));
    RETURN_IF_ERROR(spread_.Find(*device_));
    RETURN_IF_ERROR(experts_.Init(options_.dtype, /*stable_order=*/traits().splits_by_outputs,
                                  multiprocessors_));
    RETURN_IF_ERROR(fp8_activations_.Init(options_.dtype));
    RETURN_IF_ERROR(sampler_.Init());
    RETURN_IF_ERROR(matmul_.Init(options_.dtype));
    ASSIGN_OR_RETURN(workspace_, device_->Allocate(kGemmWorkspaceBytes));
    RETURN_IF_ERROR(quantized_.Init(options_.dtype, workspace_.get(), kGemmWorkspaceBytes));
    ASSIGN_OR_RETURN(loader_,
                     MatrixLoader::Create(*device_, options_.dtype, options_.load_threads));
    return absl::OkStatus();
  }

  std::string Numerics() const override { return numerics_; }

  // Computing any number of rows of logits reads the whole lm_head, so `logit_rows` is large. With
  // more than four tokens for each multiprocessor, a forward pass takes far longer to run than to
  // launch, so a graph would gain nothing beyond `max_graph_tokens`.
  BackendTraits traits() const override {
    return {.activation_dtype = options_.dtype,
            .row_alignment = kRowAlignment,
            .logit_rows = 256,
            .default_batch_tokens = 8192,
            .default_batch_sequences = 256,
            .max_graph_tokens = std::min(4 * multiprocessors_, 512),
            .balanced_rows = 128,
            .batch_invariant = options_.deterministic,
            .size_invariant = options_.any_size,
            .splits_by_outputs = options_.any_size || options_.splits_by_outputs,
            .single_dtype = true,
            .pads_aliasing_strides = false,
            .constant_time_per_token = false,
            .has_device_memory = true,
            .has_graphs = true,
            .has_collectives = true,
            .has_fast_paths = true};
  }

  Accelerator& accelerator() override { return *this; }
  absl::Status Await() override { return queue_->Await(); }
  absl::StatusOr<Buffer> Allocate(size_t bytes) override { return device_->Allocate(bytes); }
  absl::StatusOr<Buffer> AllocateSummed(size_t bytes) override {
    return collective_tools_.symmetric.Allocate(*device_, bytes);
  }
  absl::StatusOr<Buffer> AllocateTransferBuffer(size_t bytes) override {
    return device_->AllocatePinned(bytes);
  }
  void Upload(const void* host, void* device, size_t bytes) override {
    queue_->Upload(host, device, bytes);
  }
  absl::Status Download(const void* device, void* host, size_t bytes) override {
    return queue_->Download(device, host, bytes);
  }

  absl::StatusOr<std::unique_ptr<Matrix>> LoadMatrix(const MatrixSource& source) override {
    return loader_->Load({&source, 1}, /*experts=*/false);
  }

  absl::StatusOr<std::unique_ptr<Matrix>> LoadExperts(
      std::span<const MatrixSource> sources) override {
    return loader_->Load(sources, /*experts=*/true);
  }

  size_t PageBytes(const KvShape& shape) const override { return PagePool::PageBytes(shape); }

  absl::StatusOr<std::unique_ptr<KvPool>> CreateKvPool(const KvShape& shape, int pages) override {
    CHECK(shape.dtype == options_.dtype || shape.dtype == DType::kFp8);
    return PagePool::Create(*queue_, shape, pages);
  }

  absl::StatusOr<std::unique_ptr<AttentionKernels>> CreateAttention(
      const AttentionLayer& layer, const KvShape& shape, const BatchLimits& limits) override {
    return PagedAttention::Create(*queue_, layer, shape, attention_settings(), limits);
  }

  absl::StatusOr<std::unique_ptr<FlatPool>> CreateFlatPool(const FlatShape& shape,
                                                           int pages) override {
    return CreateDeviceFlatPool(*queue_, shape, pages);
  }

  absl::StatusOr<std::unique_ptr<LatentKernels>> CreateLatentAttention(
      const LatentShape& shape, const BatchLimits& limits) override {
    return CreateDeviceLatentAttention(*queue_, shape, options_.dtype, limits, multiprocessors_);
  }

  absl::StatusOr<std::unique_ptr<StreamKernels>> CreateStreamMixing(
      const HyperConnectionConfig& config) override {
    return CreateDeviceStreamMixing(*queue_, config, options_.dtype);
  }

  absl::StatusOr<std::unique_ptr<DeltaNetKernels>> CreateDeltaNet(
      const DeltaNetShape& shape, const BatchLimits& limits) override {
    return CreateDeviceDeltaNet(*queue_, shape, options_.dtype, limits);
  }

  absl::StatusOr<std::unique_ptr<LoraKernels>> CreateLora(const LoraLayout& layout,
                                                          int max_tokens) override {
    return CreateDeviceLora(*queue_, layout, options_.dtype, max_tokens);
  }

  void Embed(const Matrix& table, Range held, const BatchView& batch, View out) override {
    const auto& matrix = static_cast<const DeviceMatrix&>(table);
    if (matrix.encoding.quantized()) {
      quantized_.Embed(matrix, held, batch, out);
      return;
    }
    queue_->Launch(
        embed_, batch.tokens,
        {matrix.weights.get(), static_cast<size_t>(matrix.inputs), held, batch.token_ids, out});
  }

  void RopeAngles(const BatchView& batch, const float* frequencies, float amplitude,
                  View out) override {
    queue_->Launch(angles_, batch.tokens, {batch.positions, frequencies, amplitude, out});
  }

  void AddAndNorm(View delta, View residual, const NormOptions& step, View out) override {
    queue_->Launch(norm_, out.rows, {delta, residual, step, out});
  }

  void MatMul(View in, const Matrix& weights, View out) override {
    const auto& matrix = static_cast<const DeviceMatrix&>(weights);
    if (matrix.encoding.quantized()) {
      quantized_.Multiply({in, matrix, out});
    } else {
      matmul_.Run(GemmOf(in, matrix, out));
    }
  }

  void GatedMatMul(const Gating& gating, View in, const Matrix& weights, View gate_up,
                   View out) override {
    const auto& matrix = static_cast<const DeviceMatrix&>(weights);
    if (queue_->uses(GpuFeature::kFusedMlp) && CanGateInEpilogue(gating, matrix) &&
        matmul_.TryRunGated(GemmOf(in, matrix, gate_up), gating, out)) {
      queue_->RecordChosen(GpuFeature::kFusedMlp);
    } else {
      Backend::GatedMatMul(gating, in, weights, gate_up, out);
    }
  }

  void MatMulHeads(View in, const Matrix& matrices, int heads, View out) override {
    const auto& stack = static_cast<const DeviceMatrix&>(matrices);
    const int warps =
        CeilDiv(in.rows, kHeadProductRows) * heads * CeilDiv(out.cols / heads, kHeadProductOutputs);
    queue_->Launch(multiply_heads_, BlocksFor(warps * kWarpThreads),
                   {stack.weights.get(), stack.outputs, stack.inputs, heads, in, out});
  }

  void Gate(const Gating& gating, View gate_up, View out) override {
    queue_->Launch(gate_, BlocksForOctets(out), {gating, gate_up, out});
  }

  void MultiplyBySigmoid(View logits, View values) override {
    queue_->Launch(sigmoid_gate_, BlocksForOctets(values), {logits, values});
  }

  void Route(const Routing& routing, const float* bias, View logits,
             const Routes& routes) override {
    experts_.Route(routing, bias, logits, routes);
  }

  void MatMulExperts(View in, const Matrix& experts, const Routes& routes, View out) override {
    experts_.Multiply({in, static_cast<const DeviceMatrix&>(experts), routes, out});
  }

  void GatedMatMulExperts(const Gating& gating, View in, const Matrix& experts, const float* biases,
                          const Routes& routes, const ExpertScratch& scratch, View out) override {
    const auto& stack = static_cast<const DeviceMatrix&>(experts);
    if (!queue_->uses(GpuFeature::kFusedMlp) ||
        !experts_.ShouldGather({scratch.inputs, stack, routes, scratch.gate_up})) {
      Backend::GatedMatMulExperts(gating, in, experts, biases, routes, scratch, out);
      return;
    }
    queue_->RecordChosen(GpuFeature::kFusedMlp);
    if (biases == nullptr && CanGateInEpilogue(gating, stack)) {
      experts_.Multiply({in, stack, routes, out, /*gathers=*/true, &gating});
      return;
    }
    experts_.Multiply({in, stack, routes, scratch.gate_up, /*gathers=*/true});
    if (biases != nullptr) AdjustExperts({.biases = biases}, routes, scratch.gate_up);
    Gate(gating, scratch.gate_up, out);
  }

  void AdjustExperts(const ExpertTerms& terms, const Routes& routes, View rows) override {
    experts_.Adjust(terms, routes, rows);
  }

  void SumExperts(View rows, const Routes& routes, bool accumulate, View out) override {
    experts_.Sum(rows, routes, accumulate, out);
  }

  void CopyRows(View in, const RowMoves& moves, View out) override {
    const int elements_per_word = static_cast<int>(sizeof(uint32_t) / SizeOf(in.dtype));
    queue_->CopyRows({static_cast<const uint32_t*>(in.data), in.stride / elements_per_word,
                      static_cast<uint32_t*>(out.data), out.stride / elements_per_word, moves,
                      CeilDiv(out.cols, elements_per_word)});
  }

  void CapLogits(float cap, View logits) override {
    queue_->Launch(cap_, BlocksForOctets(logits), {cap, logits});
  }

  void SpreadLogits(View in, const int32_t* columns, View out) override {
    queue_->Launch(spread_, BlocksForOctets(out), {in, columns, out});
  }

  absl::Status SampleRows(View logits, std::span<const SampleRow> rows,
                          std::span<Sample> out) override {
    return sampler_.Run(logits, rows, out);
  }

  absl::StatusOr<std::vector<int32_t>> SampleShares(const LogitShare& share, Collective& collective,
                                                    std::span<const SampleRow> rows,
                                                    std::span<Sample> out) override {
    return sampler_.RunOnShare(share, collective, rows, out);
  }

  absl::StatusOr<DeviceMemory> Memory() override {
    ASSIGN_OR_RETURN(const MemoryInfo now, device_->Memory());
    return DeviceMemory{now.total, now.free, memory_at_start_.free - now.free};
  }

  void UseFeatures(GpuFeatures features) override {
    queue_->set_features(features);
    matmul_.ForgetMethods();
  }

  GpuFeatures AvailableFeatures() const override {
    GpuFeatures features = GpuFeatures::All();
    if (!device_->IsHopper()) features = features.Without(kHopperFeatures);
    if (collective_tools_.symmetric.is_supported) return features;
    return features.Without({GpuFeature::kNcclSymmetric});
  }
  GpuFeatures ChosenFeatures() const override { return queue_->chosen(); }

  absl::Status CheckCublasBatchInvariance() const override { return matmul_.bit_test(); }
  absl::StatusOr<GemmChoices> TimeGemms() override { return matmul_.Time(workspace_.get()); }
  absl::Status UseGemms(const GemmChoices& choices) override { return matmul_.Use(choices); }

  absl::StatusOr<std::vector<Range>> AttentionTestRuns(const AttentionLayer& layer,
                                                       const KvShape& shape) override {
    return PagedAttention::TestRuns(*queue_, layer, shape, attention_settings());
  }

  absl::StatusOr<std::unique_ptr<Graph>> Capture(absl::FunctionRef<absl::Status()> pass) override {
    ASSIGN_OR_RETURN(auto recording, queue_->Capture(pass));
    return std::make_unique<RecordedGraph>(*queue_, std::move(recording));
  }

  absl::StatusOr<std::string> NewUniqueId() override {
    absl::StatusOr<std::string> id = device_->NewUniqueId();
    return id.ok() ? id : NcclFailure(id.status().message());
  }

  absl::StatusOr<std::unique_ptr<Collective>> Join(const JoinOptions& place) override {
    RETURN_IF_ERROR(queue_->Await());
    if (collective_tools_.scratch == nullptr)
      RETURN_IF_ERROR(collective_tools_.Init(*device_, options_.dtype));
    return JoinNccl(*queue_, collective_tools_, place, options_.deterministic);
  }

 private:
  AttentionSettings attention_settings() const {
    return {options_.dtype, multiprocessors_, traits().max_graph_tokens};
  }

  Gemm GemmOf(View in, const DeviceMatrix& matrix, View out) const {
    CHECK(in.stride == matrix.inputs && out.stride >= matrix.outputs);
    CHECK(matrix.bias == nullptr || out.dtype == in.dtype);
    return {{in.rows, matrix.outputs, matrix.inputs, out.stride, in.dtype, out.dtype,
             matrix.bias != nullptr},
            {matrix.weights.get(), matrix.bias.get(), in.data, out.data, workspace_.get()}};
  }

  const CudaOptions options_;
  const int multiprocessors_;
  const std::string numerics_;
  const std::unique_ptr<Device> device_;
  const std::unique_ptr<Queue> queue_;
  MemoryInfo memory_at_start_;
  Kernel<EmbedParams> embed_;
  Kernel<AnglesParams> angles_;
  Kernel<NormParams> norm_;
  Kernel<MultiplyHeadsParams> multiply_heads_;
  Kernel<GateParams> gate_;
  Kernel<SigmoidGateParams> sigmoid_gate_;
  Kernel<CapParams> cap_;
  Kernel<SpreadParams> spread_;
  Buffer workspace_;
  std::unique_ptr<MatrixLoader> loader_;
  Matmul matmul_{*queue_, options_.any_size};
  Fp8Activations fp8_activations_{*queue_};
  QuantizedMatmul quantized_{*queue_, fp8_activations_};
  Experts experts_{*queue_, quantized_, fp8_activations_};
  DeviceSampler sampler_{*queue_};
  // The first Join sets these up, and later epochs reuse them.
  CollectiveResources collective_tools_;
};

}  // namespace
}  // namespace cuda

absl::Status CheckGpu(const cuda::GpuInfo& gpu) {
  if (gpu.capability >= cuda::kMinCapability) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(gpu.name, " is sm_", gpu.capability,
                   ", and the kernels need sm_80 (Ampere) or later; choose other GPUs with "
                   "CUDA_VISIBLE_DEVICES, or use --device cpu"));
}

absl::StatusOr<std::unique_ptr<Backend>> OpenCudaBackend(cuda::Runtime& runtime,
                                                         const CudaOptions& options) {
  CHECK(options.dtype != DType::kF32);
  CHECK(options.deterministic || !options.any_size);
  ASSIGN_OR_RETURN(const auto gpus, runtime.ListGpus());
  const cuda::GpuInfo& gpu = gpus.at(options.ordinal);
  RETURN_IF_ERROR(CheckGpu(gpu));
  const cuda::Versions versions = runtime.versions();
  std::string numerics =
      absl::StrCat("cuda-", cuda::kKernelRevision, "-", absl::StrReplaceAll(gpu.name, {{" ", "_"}}),
                   "-", gpu.multiprocessors, "sm-rt", versions.runtime, "-cublas", versions.cublas,
                   "-", DTypeName(options.dtype), options.deterministic ? "-deterministic" : "",
                   options.any_size ? "-any-size" : "");
  ASSIGN_OR_RETURN(auto device, runtime.Open(options.ordinal));
  ASSIGN_OR_RETURN(auto queue, cuda::Queue::Create(*device));
  queue->set_deterministic(options.deterministic);
  auto backend = std::make_unique<cuda::CudaBackend>(options, gpu, std::move(numerics),
                                                     std::move(device), std::move(queue));
  RETURN_IF_ERROR(backend->Init(versions));
  return backend;
}

}  // namespace shardwell
