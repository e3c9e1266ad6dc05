#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_ELEMENTS_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_ELEMENTS_H_

#include <cstdint>

#include "base/dtype.h"

namespace shardwell::cuda {

inline constexpr int kLanes = 32;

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

// What one instruction loads or stores.
struct alignas(16) Chunk {
  uint32_t words[4];
};

struct alignas(8) Pair {
  float low;
  float high;
};

// A kernel that has work to do before its AwaitPreviousKernel. For the others, it comes first.
template <typename Kernel>
concept WaitsItself = requires { typename Kernel::AwaitsInRun; };

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_ELEMENTS_H_
