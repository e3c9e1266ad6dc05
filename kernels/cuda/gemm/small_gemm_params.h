// The arguments and the limits of the GEMM kernel for small batches.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_SMALL_GEMM_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_SMALL_GEMM_PARAMS_H_

#include "kernels/views.h"
#include "model/mlp.h"

namespace shardwell::cuda {

// The most rows that the small-batch kernels take.
inline constexpr int kSmallGemmRows = 16;
// The number of outputs that one of their thread blocks computes.
inline constexpr int kSmallGemmOutputs = 16;

// Computes out = in * transpose(weights) + bias for up to kSmallGemmRows rows. The launch has one
// thread block for each kSmallGemmOutputs outputs.
struct SmallGemmParams {
  static constexpr char kName[] = "small_gemm";
  // The weights are read before the previous kernel has finished, so it must not write them.
  const void* weights;
  // The bias has the weights' type. It is null if there is none.
  const void* bias;
  View in;
  View out;
  // If this is set, the weights have the gates of out.cols units and then their ups, and `out` gets
  // the gated activations. A thread block then computes half as many columns of `out`.
  bool gates = false;
  Gating gating;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_SMALL_GEMM_PARAMS_H_
