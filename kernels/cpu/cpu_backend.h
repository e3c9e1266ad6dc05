// The optimized backend for CPUs.
#ifndef SHARDWELL_KERNELS_CPU_CPU_BACKEND_H_
#define SHARDWELL_KERNELS_CPU_CPU_BACKEND_H_

#include <cstdint>
#include <memory>

#include "kernels/backend.h"

namespace shardwell {

// The type to which a matrix product with bfloat16 weights rounds its inputs.
enum class CpuProducts : uint8_t { kFloat32, kBf16 };

// Whether this CPU has the instructions that CpuProducts::kBf16 requires.
bool CpuHasFastBf16();

// Returns a backend that computes on `threads` threads, the caller's included. It uses the widest
// of AVX-512, AVX2, NEON and SSE2 that this CPU has. Its activations are float32.
std::unique_ptr<Backend> MakeCpuBackend(int threads, CpuProducts products = CpuProducts::kFloat32);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CPU_CPU_BACKEND_H_
