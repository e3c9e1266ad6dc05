// LoraKernels on the CPU.
#ifndef SHARDWELL_KERNELS_CPU_LORA_H_
#define SHARDWELL_KERNELS_CPU_LORA_H_

#include <memory>

#include "kernels/cpu/thread_pool.h"
#include "kernels/lora.h"

namespace shardwell::cpu {

// A slot takes only the memory that its adapter needs, and keeps the type of its weights. All
// arithmetic is in float32. `threads` must outlive the result.
std::unique_ptr<LoraKernels> MakeLora(const LoraLayout& layout, int max_tokens,
                                      ThreadPool& threads);

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_LORA_H_
