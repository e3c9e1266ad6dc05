// LoraKernels on a GPU.
#ifndef SHARDWELL_KERNELS_CUDA_LORA_DEVICE_LORA_H_
#define SHARDWELL_KERNELS_CUDA_LORA_DEVICE_LORA_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/lora.h"

namespace shardwell::cuda {

// Allocates every slot, so that loading an adapter allocates nothing and graphs stay valid. `dtype`
// is that of the activations, and `queue` must outlive the result.
absl::StatusOr<std::unique_ptr<LoraKernels>> CreateDeviceLora(Queue& queue,
                                                              const LoraLayout& layout, DType dtype,
                                                              int max_tokens);

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_LORA_DEVICE_LORA_H_
