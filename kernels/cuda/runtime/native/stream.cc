// Implements Stream and CapturedGraph with CUDA streams and graphs.
#include "base/status.h"
#include "kernels/cuda/runtime/native/hopper_libraries.h"
#include "kernels/cuda/runtime/native/native.h"

namespace shardwell::cuda {
namespace {

// Owns a captured graph and its executable instance.
struct NativeGraph final : CapturedGraph {
  ~NativeGraph() override {
    if (!SetCurrentDevice(ordinal).ok()) return;
    if (executable != nullptr) FromCuda(cudaGraphExecDestroy(executable), "").IgnoreError();
    if (graph != nullptr) FromCuda(cudaGraphDestroy(graph), "").IgnoreError();
  }

  int ordinal = 0;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
};

class NativeStream final : public Stream {
 public:
  NativeStream(int ordinal, const Cublas& cublas, bool supports_early_launch, cudaStream_t handle)
      : ordinal_(ordinal),
        cublas_(cublas),
        supports_early_launch_(supports_early_launch),
        handle_(handle) {}

  ~NativeStream() override {
    if (SetCurrentDevice(ordinal_).ok()) FromCuda(cudaStreamDestroy(handle_), "").IgnoreError();
  }

  cudaStream_t handle() const { return handle_; }

  absl::Status Copy(const StridedCopy& copy) override {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    if (copy.rows == 1 || (copy.to_pitch == copy.bytes && copy.from_pitch == copy.bytes)) {
      return FromCuda(
          cudaMemcpyAsync(copy.to, copy.from, copy.bytes * copy.rows, cudaMemcpyDefault, handle_),
          "cudaMemcpyAsync");
    }
    return FromCuda(cudaMemcpy2DAsync(copy.to, copy.to_pitch, copy.from, copy.from_pitch,
                                      copy.bytes, copy.rows, cudaMemcpyDefault, handle_),
                    "cudaMemcpy2DAsync");
  }

  absl::Status Launch(const KernelInfo& kernel, int blocks, const void* params,
                      bool early) override {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    // This attribute asks for a programmatic dependent launch. It takes effect only if numAttrs is
    // 1.
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{.gridDim = dim3(blocks),
                                    .blockDim = dim3(kernel.threads),
                                    .dynamicSmemBytes = static_cast<size_t>(kernel.shared_bytes),
                                    .stream = handle_,
                                    .attrs = &overlap,
                                    .numAttrs = early && supports_early_launch_ ? 1U : 0U};
    void* arguments[] = {const_cast<void*>(params)};
    return FromCuda(cudaLaunchKernelExC(&config, kernel.function, arguments), "a launch");
  }

  absl::Status Gemm(const GemmProblem& problem, const GemmAlgorithm& algorithm,
                    const GemmOperands& operands) override {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    return cublas_.Run(problem, algorithm, operands, handle_);
  }

  absl::Status CallLibrary(const LibraryCall& call) override {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    const auto launch = [this](const auto& one) { return LaunchLibraryKernel(one, handle_); };
    return FromCuda(std::visit(launch, call), "a library's launch");
  }

  absl::StatusOr<bool> Idle() override {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    const cudaError_t state = cudaStreamQuery(handle_);
    if (state == cudaErrorNotReady) return false;
    RETURN_IF_ERROR(FromCuda(state, "a kernel or a copy"));
    return true;
  }

  // The capture mode is thread-local, so that other threads can go on moving KV pages meanwhile.
  absl::Status BeginCapture() override {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    return FromCuda(cudaStreamBeginCapture(handle_, cudaStreamCaptureModeThreadLocal),
                    "cudaStreamBeginCapture");
  }

  absl::StatusOr<std::unique_ptr<CapturedGraph>> EndCapture() override {
    auto recording = std::make_unique<NativeGraph>();
    recording->ordinal = ordinal_;
    RETURN_IF_ERROR(
        FromCuda(cudaStreamEndCapture(handle_, &recording->graph), "cudaStreamEndCapture"));
    RETURN_IF_ERROR(FromCuda(cudaGraphInstantiate(&recording->executable, recording->graph, 0),
                             "cudaGraphInstantiate"));
    // Upload the graph here, or its first replay would do so during a request's step.
    RETURN_IF_ERROR(FromCuda(cudaGraphUpload(recording->executable, handle_), "cudaGraphUpload"));
    return recording;
  }

  absl::Status Replay(const CapturedGraph& recording) override {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    return FromCuda(cudaGraphLaunch(static_cast<const NativeGraph&>(recording).executable, handle_),
                    "cudaGraphLaunch");
  }

 private:
  const int ordinal_;
  const Cublas& cublas_;
  const bool supports_early_launch_;
  cudaStream_t handle_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Stream>> CreateNativeStream(int ordinal, const Cublas& cublas,
                                                           bool supports_early_launch,
                                                           bool urgent) {
  int lowest_priority = 0;
  int highest_priority = 0;
  cudaStream_t handle = nullptr;
  RETURN_IF_ERROR(SetCurrentDevice(ordinal));
  RETURN_IF_ERROR(FromCuda(cudaDeviceGetStreamPriorityRange(&lowest_priority, &highest_priority),
                           "cudaDeviceGetStreamPriorityRange"));
  RETURN_IF_ERROR(
      FromCuda(cudaStreamCreateWithPriority(&handle, cudaStreamNonBlocking,
                                            urgent ? highest_priority : lowest_priority),
               "cudaStreamCreateWithPriority"));
  return std::make_unique<NativeStream>(ordinal, cublas, supports_early_launch, handle);
}

cudaStream_t HandleOf(Stream& stream) { return static_cast<NativeStream&>(stream).handle(); }

}  // namespace shardwell::cuda
