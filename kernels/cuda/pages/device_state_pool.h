// The pool of recurrent states in GPU memory.
#ifndef SHARDWELL_KERNELS_CUDA_PAGES_DEVICE_STATE_POOL_H_
#define SHARDWELL_KERNELS_CUDA_PAGES_DEVICE_STATE_POOL_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/delta_net.h"

namespace shardwell::cuda {

// Allocates a zeroed pool of `pages` states. `queue` must outlive it.
absl::StatusOr<std::unique_ptr<StatePool>> CreateDeviceStatePool(Queue& queue, size_t page_floats,
                                                                 int pages);

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_PAGES_DEVICE_STATE_POOL_H_
