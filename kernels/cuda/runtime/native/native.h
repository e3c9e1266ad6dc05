// What the parts of the native runtime share.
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

// Names `call` in an error, and clears the runtime's record of it.
absl::Status FromCuda(cudaError_t error, std::string_view call);

// The current device belongs to a thread, so every call that depends on it comes after this. Only
// a change enters the driver.
absl::Status UseGpu(int ordinal);

// On the current device.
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

absl::StatusOr<std::unique_ptr<Stream>> CreateNativeStream(int ordinal, const Cublas& cublas,
                                                           bool early_launch, bool urgent);
cudaStream_t HandleOf(Stream& stream);

int NcclVersion();
absl::StatusOr<std::string> NewNcclUniqueId();
absl::StatusOr<std::unique_ptr<Communicator>> ConnectNccl(int ordinal, const std::string& unique_id,
                                                          int rank, int size);

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_NATIVE_NATIVE_H_
