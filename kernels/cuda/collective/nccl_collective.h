#ifndef SHARDWELL_KERNELS_CUDA_COLLECTIVE_NCCL_COLLECTIVE_H_
#define SHARDWELL_KERNELS_CUDA_COLLECTIVE_NCCL_COLLECTIVE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/accelerator.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// What a collective needs beside its communicator. It serves one epoch after another.
struct CollectiveTools {
  // Larger messages go in pieces.
  static constexpr size_t kScratchBytes = size_t{64} << 20;

  absl::Status Init(Device& device, DType activations);

  Buffer scratch;
  Kernel<SumParams> sum_activations;
  Kernel<SumParams> sum_floats;
};

// NCCL's own all-reduce gives every rank the same bits, but they vary with the size of the message.
// So when `deterministic`, or without that feature, NCCL only moves data, and a kernel sums it in
// rank order. The plain path for that is an all-gather.
absl::StatusOr<std::unique_ptr<Collective>> JoinNccl(Queue& queue, const CollectiveTools& tools,
                                                     const GroupPlace& place, bool deterministic);

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_COLLECTIVE_NCCL_COLLECTIVE_H_
