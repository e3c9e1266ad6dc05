// The declarations that the files of the native runtime share. The native runtime implements
// runtime.h with NVIDIA's libraries.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_NATIVE_NATIVE_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_NATIVE_NATIVE_H_

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/runtime.h"

struct cublasLtContext;

namespace shardwell::cuda {

// Converts a result of the CUDA runtime to a status whose message names `call`. After an error, it
// also clears the runtime's record of the last error.
absl::Status FromCuda(cudaError_t error, std::string_view call);

// Makes this GPU the calling thread's current device. Every CUDA call that depends on the current
// device must come after this. It enters the driver only when the thread's device changes.
absl::Status SetCurrentDevice(int ordinal);

// Owns a cuBLASLt handle for the device that was current when it was created. That device must be
// current for every call. Suggest, Supports and Run implement Device::SuggestGemms,
// Device::Supports and Stream::Gemm.
class Cublas {
 public:
  static int Version();
  static absl::StatusOr<std::unique_ptr<Cublas>> Create();
  ~Cublas();

  absl::StatusOr<std::vector<GemmAlgorithm>> Suggest(const GemmProblem& problem,
                                                     bool unsplit) const;
  bool Supports(const GemmProblem& problem, const GemmAlgorithm& algorithm) const;
  absl::Status Run(const GemmProblem& problem, const GemmAlgorithm& algorithm,
                   const GemmOperands& operands, cudaStream_t stream) const;

 private:
  Cublas() = default;

  cublasLtContext* handle_ = nullptr;
};

// Implements Device::CreateStream. `cublas` must outlive the stream. Without
// `supports_early_launch`, the stream ignores the `early` argument of Launch.
absl::StatusOr<std::unique_ptr<Stream>> CreateNativeStream(int ordinal, const Cublas& cublas,
                                                           bool supports_early_launch, bool urgent);
// Returns the CUDA handle of a stream from CreateNativeStream.
cudaStream_t HandleOf(Stream& stream);

int NcclVersion();

// Allocates memory for Device::AllocateSymmetric, which is not yet zeroed.
absl::StatusOr<Buffer> AllocateNcclMemory(int ordinal, size_t bytes);
// These two functions implement Device::NewUniqueId and Device::Connect.
absl::StatusOr<std::string> NewNcclUniqueId();
absl::StatusOr<std::unique_ptr<Communicator>> ConnectNccl(int ordinal, const std::string& unique_id,
                                                          int rank, int size);

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_NATIVE_NATIVE_H_
