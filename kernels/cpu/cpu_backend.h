// The optimized backend for CPUs.
#ifndef SHARDWELL_KERNELS_CPU_CPU_BACKEND_H_
#define SHARDWELL_KERNELS_CPU_CPU_BACKEND_H_

#include <cstdint>
#include <memory>

#include "kernels/backend.h"

namespace shardwell {

// The faster and less exact instructions that a CPU backend is to use. Each keeps the same-tokens
// promise, under a numerics id of its own.
struct CpuArithmetic {
  // Products with bfloat16 or FP8 weights, and attention over such a cache, round their other
  // factors to bfloat16.
  bool bf16 = false;
  // Products with 4-bit weights round their inputs to 8 bits instead of 16.
  bool byte_inputs = false;
};

// Returns the arithmetic that this CPU has the instructions for.
CpuArithmetic FastestCpuArithmetic();

// Returns a backend that computes on `threads` threads, the caller's included. It uses the widest
// of AVX-512, AVX2, NEON and SSE2 that this CPU has. Its activations are float32.
std::unique_ptr<Backend> MakeCpuBackend(int threads, CpuArithmetic arithmetic = {});

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CPU_CPU_BACKEND_H_
