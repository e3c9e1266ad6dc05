// The activation of a gated MLP, for the kernels that apply it alone or in a product's epilogue.
#ifndef SHARDWELL_KERNELS_CUDA_ROWS_GATING_H_
#define SHARDWELL_KERNELS_CUDA_ROWS_GATING_H_

#include "kernels/cuda/runtime/kernel.h"
#include "model/mlp.h"

namespace shardwell::cuda {

DEVICE float ApplyGate(const Gating& gating, float gate, float up) {
  if (gating.limit > 0) {
    // Unlike fminf, these comparisons keep a NaN.
    gate = gate > gating.limit ? gating.limit : gate;
    up = (fabsf(up) > gating.limit ? copysignf(gating.limit, up) : up) + gating.up_offset;
  }
  // SiLU and the tanh approximation of GELU both have the form x * sigmoid(z).
  const float z =
      gate * (gating.activation == Activation::kSilu ? gating.slope
                                                     : fmaf(gate * gate, kGeluCubic, kGeluLinear));
  return gate * Sigmoid(z) * up;
}

// Gates two sums of a product. They are first rounded to T, as if they had been stored, so fusing
// the activation into the product changes no bit.
template <typename T>
DEVICE T GateSums(const Gating& gating, float gate, float up) {
  const Pair rounded = Unpack<T>(Pack<T>(gate, up));
  return Narrow<T>(ApplyGate(gating, rounded.low, rounded.high));
}

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_ROWS_GATING_H_
