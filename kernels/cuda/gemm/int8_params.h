// The arguments of the products with 8-bit weights.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_INT8_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_INT8_PARAMS_H_

#include "kernels/cuda/experts/expert_params.h"

namespace shardwell::cuda {

// out = in * transpose(weights) * scales + bias. No kernel before it may still be writing weights.
struct Int8Product {
  const void* weights;  // [expert][output][input]
  const float* scales;  // [expert][output]
  const void* bias;     // Of in's type; null for none.
  int outputs;          // Padded, like in.stride.
  View in;
  View out;
};

// For up to kSmallGemmRows rows. A block for each kSmallGemmOutputs outputs.
struct SmallInt8GemmParams {
  static constexpr char kName[] = "small_int8_gemm";
  Int8Product product;
};

struct TiledInt8GemmParams {
  static constexpr char kName[] = "tiled_int8_gemm";
  Int8Product product;
  TileGrid grid;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_INT8_PARAMS_H_
