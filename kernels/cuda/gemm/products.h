// The work of the products whose candidates need a whole DeviceMatrix.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_PRODUCTS_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_PRODUCTS_H_

#include "kernels/cuda/gemm/device_matrix.h"
#include "kernels/views.h"
#include "model/mlp.h"

namespace shardwell::cuda {

// The arguments of Backend::MatMul.
struct MatrixProduct {
  View in;
  const DeviceMatrix& matrix;
  View out;
};

// The arguments of Backend::MatMulExperts, and of the steps that may be fused with it.
struct ExpertProduct {
  View in;
  const DeviceMatrix& stack;
  const Routes& routes;
  View out;
  // Whether `in` has a row for each token, and not for each choice. The stack must then have no
  // input orders.
  bool gathers = false;
  // If this is not null, `out` gets the gated activations. Only 16-bit weights allow that.
  const Gating* gating = nullptr;

  // Returns the row of `in` for each choice's row, or null if they are the same.
  const int32_t* row_tokens() const { return gathers ? routes.row_tokens : nullptr; }
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_PRODUCTS_H_
