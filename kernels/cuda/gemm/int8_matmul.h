#ifndef SHARDWELL_KERNELS_CUDA_GEMM_INT8_MATMUL_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_INT8_MATMUL_H_

#include "kernels/cuda/gemm/device_matrix.h"
#include "kernels/cuda/gemm/int8_params.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// Products with 8-bit weights, each in one launch that needs no memory of its own. The kernel for
// few rows sums in another order than the tiled one, so a deterministic backend does without it.
class Int8Matmul {
 public:
  Int8Matmul(Queue& queue, bool deterministic) : queue_(queue), deterministic_(deterministic) {}

  absl::Status Init(DType dtype);

  void Multiply(View in, const DeviceMatrix& matrix, View out);
  void MultiplyExperts(View in, const DeviceMatrix& stack, const Routes& routes, View out);

 private:
  Queue& queue_;
  const bool deterministic_;
  Kernel<SmallInt8GemmParams> small_[2];  // For up to 8 rows, and 16.
  Kernel<TiledInt8GemmParams> short_;
  Kernel<TiledInt8GemmParams> tall_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_INT8_MATMUL_H_
