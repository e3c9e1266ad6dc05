// The arguments of the GEMM kernels for 8-bit weights.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_INT8_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_INT8_PARAMS_H_

#include "kernels/cuda/experts/expert_params.h"
#include "kernels/cuda/gemm/small_gemm_params.h"

namespace shardwell::cuda {

// Describes out = in * transpose(weights) * scales + bias. The weights may be read before the
// previous kernel has finished, so it must not write them.
struct Int8Product {
  const void* weights;  // [expert][output][input]
  const float* scales;  // [expert][output]
  const void* bias;     // It has the type of `in`, and is null if there is none.
  int outputs;          // This is padded to kRowAlignment, like in.stride.
  View in;
  View out;
};

// The kernel for up to kSmallGemmRows rows, with one thread block for each kSmallGemmOutputs
// outputs.
struct SmallInt8GemmParams {
  static constexpr char kName[] = "small_int8_gemm";
  Int8Product product;
};

// The kernel for any number of rows. TileMatrix or TileExperts gives its launch.
struct TiledInt8GemmParams {
  static constexpr char kName[] = "tiled_int8_gemm";
  Int8Product product;
  TileGrid grid;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_INT8_PARAMS_H_
