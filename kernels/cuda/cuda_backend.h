#ifndef SHARDWELL_KERNELS_CUDA_CUDA_BACKEND_H_
#define SHARDWELL_KERNELS_CUDA_CUDA_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "base/gpu_features.h"
#include "kernels/backend.h"
#include "kernels/cuda/runtime/runtime.h"

namespace shardwell {

struct CudaOptions {
  int ordinal = 0;
  DType dtype = DType::kBF16;  // Of weights, activations and KV alike: bfloat16 or float16.
  bool deterministic = false;
  GpuFeatures features = GpuFeatures::All();  // Until Accelerator::UseFeatures is called.
  int load_threads = 1;
};

// Refuses a GPU that the kernels cannot run on.
absl::Status CheckGpu(const cuda::GpuInfo& gpu);

absl::StatusOr<std::unique_ptr<Backend>> OpenCudaBackend(cuda::Runtime& runtime,
                                                         const CudaOptions& options);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CUDA_CUDA_BACKEND_H_
