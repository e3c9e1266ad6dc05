// The element types of the kernels, and the other definitions that both versions of ptx.h need.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_ELEMENTS_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_ELEMENTS_H_

#include <cstdint>

#include "base/dtype.h"

namespace shardwell::cuda {

// The number of threads in a warp.
inline constexpr int kLanes = 32;

// Bf16 and F16 hold the bits of a 16-bit float. kExponent masks the exponent's bits, which are all
// set in an infinity or a NaN.
struct Bf16 {
  static constexpr DType kDType = DType::kBF16;
  static constexpr uint16_t kExponent = 0x7F80;
  uint16_t bits;
};

struct F16 {
  static constexpr DType kDType = DType::kF16;
  static constexpr uint16_t kExponent = 0x7C00;
  uint16_t bits;
};

// A *chunk* is 16 bytes, the most that one instruction loads or stores.
struct alignas(16) Chunk {
  uint32_t words[4];
};

// Two floats that are loaded or stored together.
struct alignas(8) Pair {
  float low;
  float high;
};

// Holds for a kernel that declares the type AwaitsInRun. Such a kernel calls AwaitPreviousKernel
// itself, after work that does not depend on the previous kernel. For any other kernel, the entry
// point calls it before Run.
template <typename Kernel>
concept WaitsItself = requires { typename Kernel::AwaitsInRun; };

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_ELEMENTS_H_
