// Launches the Hopper kernels of FlashInfer and CUTLASS, on the current device. That must have
// compute capability 9.0. nvcc compiles each function's file with the libraries' headers.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_NATIVE_HOPPER_LIBRARIES_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_NATIVE_HOPPER_LIBRARIES_H_

#include <cuda_runtime_api.h>

#include "kernels/cuda/runtime/library_calls.h"

namespace shardwell::cuda {

cudaError_t LaunchLibraryKernel(const PrefillCall& call, cudaStream_t stream);
cudaError_t LaunchLibraryKernel(const MlaCall& call, cudaStream_t stream);
cudaError_t LaunchLibraryKernel(const GroupedGemmCall& call, cudaStream_t stream);

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_NATIVE_HOPPER_LIBRARIES_H_
