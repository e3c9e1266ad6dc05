// Finds and loads the shared library that implements runtime.h.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_LIBRARY_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_LIBRARY_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/runtime.h"

namespace shardwell::cuda {

// Loads the library at `path`, and sets up NCCL's environment. The library is never unloaded, so
// the result stays valid for the life of the process.
absl::StatusOr<Runtime*> LoadRuntime(const std::string& path);

// Loads the library that $SHARDWELL_CUDA_LIBRARY names. Without that variable, it loads
// libshardwell_cuda.so from this program's folder or from ../lib, and fails quickly with NOT_FOUND
// on a host that has no NVIDIA driver.
absl::StatusOr<Runtime*> LoadDefaultRuntime();

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_LIBRARY_H_
