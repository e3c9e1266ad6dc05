// The host side of matrix products with 8-bit weights.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_INT8_MATMUL_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_INT8_MATMUL_H_

#include "kernels/cuda/gemm/device_matrix.h"
#include "kernels/cuda/gemm/int8_params.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// Runs each product in one launch that needs no workspace. The small-batch kernel sums in another
// order than the tiled one, so a deterministic backend never uses it. The class is not thread-safe,
// and `queue` must outlive it.
class Int8Matmul {
 public:
  Int8Matmul(Queue& queue, bool deterministic) : queue_(queue), deterministic_(deterministic) {}

  // Looks up the kernels for activations of type `dtype`. Call it before the other methods.
  absl::Status Init(DType dtype);

  // These queue Backend::MatMul and Backend::MatMulExperts.
  void Multiply(View in, const DeviceMatrix& matrix, View out);
  void MultiplyExperts(View in, const DeviceMatrix& stack, const Routes& routes, View out);

 private:
  Queue& queue_;
  const bool deterministic_;
  // These are the small-batch kernels for up to 8 rows and for up to 16.
  Kernel<SmallInt8GemmParams> small_[2];
  Kernel<TiledInt8GemmParams> short_;
  Kernel<TiledInt8GemmParams> tall_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_INT8_MATMUL_H_
