// Implements Runtime and Device with the CUDA runtime, and exports the library's entry point.
#include <utility>

#include "base/status.h"
#include "kernels/cuda/runtime/kernel_table.h"
#include "kernels/cuda/runtime/native/native.h"

namespace shardwell::cuda {

absl::Status FromCuda(cudaError_t error, std::string_view call) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // This clears the error, so that a later call does not report it.
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("CUDA: ", call, ": ", cudaGetErrorString(error))};
}

absl::Status SetCurrentDevice(int ordinal) {
  thread_local int current = -1;
  if (current != ordinal) RETURN_IF_ERROR(FromCuda(cudaSetDevice(ordinal), "cudaSetDevice"));
  current = ordinal;
  return absl::OkStatus();
}

namespace {

// Programmatic dependent launch needs compute capability 9.0 or later.
constexpr int kFirstMajorWithEarlyLaunch = 9;

class NativeDevice final : public Device {
 public:
  explicit NativeDevice(int ordinal) : ordinal_(ordinal) {}

  absl::Status Init() {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    RETURN_IF_ERROR(
        FromCuda(cudaGetDeviceProperties(&properties_, ordinal_), "cudaGetDeviceProperties"));
    ASSIGN_OR_RETURN(cublas_, Cublas::Create());
    ASSIGN_OR_RETURN(memset_stream_, CreateStream(/*urgent=*/false));
    return absl::OkStatus();
  }

  bool IsHopper() const override { return properties_.major == 9 && properties_.minor == 0; }

  absl::StatusOr<MemoryInfo> Memory() override {
    size_t free = 0;
    size_t total = 0;
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    RETURN_IF_ERROR(FromCuda(cudaMemGetInfo(&free, &total), "cudaMemGetInfo"));
    return MemoryInfo{static_cast<int64_t>(total), static_cast<int64_t>(free)};
  }

  absl::StatusOr<Buffer> Allocate(size_t bytes) override {
    void* data = nullptr;
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    if (absl::Status status = FromCuda(cudaMalloc(&data, bytes), "cudaMalloc"); !status.ok()) {
      if (!absl::IsResourceExhausted(status)) return status;
      return OutOfGpuMemory(bytes, Memory().value_or(MemoryInfo()));
    }
    Buffer buffer(data, [ordinal = ordinal_](void* owned) {
      if (SetCurrentDevice(ordinal).ok()) FromCuda(cudaFree(owned), "cudaFree").IgnoreError();
    });
    return Zeroed(std::move(buffer), bytes);
  }

  absl::StatusOr<Buffer> AllocateSymmetric(size_t bytes) override {
    ASSIGN_OR_RETURN(Buffer buffer, AllocateNcclMemory(ordinal_, bytes));
    return Zeroed(std::move(buffer), bytes);
  }

  absl::StatusOr<Buffer> AllocatePinned(size_t bytes) override {
    void* data = nullptr;
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    if (const absl::Status status =
            FromCuda(cudaHostAlloc(&data, bytes, cudaHostAllocMapped), "cudaHostAlloc");
        !status.ok()) {
      return absl::InternalError(absl::StrCat("cannot pin ", bytes, " bytes of host memory (",
                                              status.message(), "); give the process more memory"));
    }
    return Buffer(data, [ordinal = ordinal_](void* owned) {
      if (SetCurrentDevice(ordinal).ok())
        FromCuda(cudaFreeHost(owned), "cudaFreeHost").IgnoreError();
    });
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(bool urgent) override {
    const bool supports_early_launch = properties_.major >= kFirstMajorWithEarlyLaunch;
    return CreateNativeStream(ordinal_, *cublas_, supports_early_launch, urgent);
  }

  absl::StatusOr<KernelInfo> FindKernel(std::string_view name) override {
    const auto it = kernels_.find(name);
    if (it == kernels_.end()) return absl::InternalError(absl::StrCat("there is no kernel ", name));
    const KernelEntry& entry = it->second;
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    RETURN_IF_ERROR(
        FromCuda(cudaFuncSetAttribute(entry.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      entry.shared_bytes),
                 name));
    int blocks_per_multiprocessor = 0;
    RETURN_IF_ERROR(
        FromCuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
                     &blocks_per_multiprocessor, entry.function, entry.threads, entry.shared_bytes),
                 name));
    if (blocks_per_multiprocessor == 0)
      return absl::InternalError(absl::StrCat("kernel ", name, " does not fit this GPU"));
    return KernelInfo{entry.function, entry.threads, entry.shared_bytes, entry.params_bytes,
                      blocks_per_multiprocessor * properties_.multiProcessorCount};
  }

  absl::StatusOr<std::vector<GemmAlgorithm>> SuggestGemms(const GemmProblem& problem,
                                                          bool unsplit) override {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    return cublas_->Suggest(problem, unsplit);
  }

  bool Supports(const GemmProblem& problem, const GemmAlgorithm& algorithm) override {
    return SetCurrentDevice(ordinal_).ok() && cublas_->Supports(problem, algorithm);
  }

  absl::StatusOr<std::string> NewUniqueId() override {
    RETURN_IF_ERROR(SetCurrentDevice(ordinal_));
    return NewNcclUniqueId();
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Connect(const std::string& unique_id, int rank,
                                                        int size) override {
    return ConnectNccl(ordinal_, unique_id, rank, size);
  }

 private:
  absl::StatusOr<Buffer> Zeroed(Buffer buffer, size_t bytes) {
    cudaStream_t stream = HandleOf(*memset_stream_);
    RETURN_IF_ERROR(FromCuda(cudaMemsetAsync(buffer.get(), 0, bytes, stream), "cudaMemsetAsync"));
    RETURN_IF_ERROR(FromCuda(cudaStreamSynchronize(stream), "cudaStreamSynchronize"));
    return buffer;
  }

  const int ordinal_;
  const KernelTable kernels_ = AllKernels();
  cudaDeviceProp properties_{};
  std::unique_ptr<Cublas> cublas_;
  std::unique_ptr<Stream> memset_stream_;  // Allocate zeroes new memory on this stream.
};

class NativeRuntime final : public Runtime {
 public:
  Versions versions() const override {
    Versions versions{
        .runtime = CUDART_VERSION, .cublas = Cublas::Version(), .nccl = NcclVersion()};
    cudaDriverGetVersion(&versions.driver);
    return versions;
  }

  absl::StatusOr<std::vector<GpuInfo>> ListGpus() override {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    const absl::Status status = FromCuda(error, "cudaGetDeviceCount");
    if (error == cudaErrorNoDevice) return std::vector<GpuInfo>();
    if (!status.ok()) {
      return absl::FailedPreconditionError(absl::StrCat(
          status.message(),
          "; CUDA 13 needs an NVIDIA driver of release 580 or later, on which nvidia-smi works"));
    }
    std::vector<GpuInfo> gpus;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      cudaDeviceProp gpu{};
      RETURN_IF_ERROR(FromCuda(cudaGetDeviceProperties(&gpu, ordinal), "cudaGetDeviceProperties"));
      gpus.push_back({gpu.name, 10 * gpu.major + gpu.minor, gpu.multiProcessorCount,
                      static_cast<int64_t>(gpu.totalGlobalMem)});
    }
    return gpus;
  }

  absl::StatusOr<std::unique_ptr<Device>> Open(int ordinal) override {
    auto device = std::make_unique<NativeDevice>(ordinal);
    if (const absl::Status status = device->Init(); !status.ok()) {
      return absl::FailedPreconditionError(
          absl::StrCat("cannot open GPU ", ordinal, " (", status.message(),
                       "); see with nvidia-smi whether another process holds it or its memory"));
    }
    return device;
  }
};

}  // namespace
}  // namespace shardwell::cuda

shardwell::cuda::Runtime* ShardwellCudaRuntime(int revision) {
  static auto* const runtime = new shardwell::cuda::NativeRuntime();
  return revision == shardwell::cuda::kRuntimeRevision ? runtime : nullptr;
}
