#ifndef SHARDWELL_KERNELS_CPU_CPU_BACKEND_H_
#define SHARDWELL_KERNELS_CPU_CPU_BACKEND_H_

#include <cstdint>
#include <memory>

#include "kernels/backend.h"

namespace shardwell {

// What a product with bfloat16 weights rounds its inputs to.
enum class CpuProducts : uint8_t { kFloat32, kBf16 };

// CpuProducts::kBf16 needs this.
bool CpuHasFastBf16();

// Uses the widest of AVX-512, AVX2, NEON and SSE2 that this CPU has. Activations are fp32.
std::unique_ptr<Backend> MakeCpuBackend(int threads, CpuProducts products = CpuProducts::kFloat32);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CPU_CPU_BACKEND_H_
