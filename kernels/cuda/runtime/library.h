// Finding and loading the library that implements runtime.h.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_LIBRARY_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_LIBRARY_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/runtime.h"

namespace shardwell::cuda {

// The library stays loaded.
absl::StatusOr<Runtime*> LoadRuntime(const std::string& path);

// $SHARDWELL_CUDA_LIBRARY, or else libshardwell_cuda.so beside this program or in ../lib. On a
// host without a driver it fails quickly, with NOT_FOUND.
absl::StatusOr<Runtime*> LoadDefaultRuntime();

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_LIBRARY_H_
