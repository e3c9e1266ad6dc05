#ifndef SHARDWELL_KERNELS_CPU_CPU_BACKEND_H_
#define SHARDWELL_KERNELS_CPU_CPU_BACKEND_H_

#include <memory>

#include "kernels/backend.h"

namespace shardwell {

// Uses the widest of AVX-512, AVX2, NEON and SSE2 that this CPU has. Activations are fp32.
std::unique_ptr<Backend> MakeCpuBackend(int threads);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CPU_CPU_BACKEND_H_
