// The Collective of GPU ranks, built on NCCL.
#ifndef SHARDWELL_KERNELS_CUDA_COLLECTIVE_NCCL_COLLECTIVE_H_
#define SHARDWELL_KERNELS_CUDA_COLLECTIVE_NCCL_COLLECTIVE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/accelerator.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// Before NCCL 2.30.7, its kernels for symmetric memory do not wait for the previous kernel, and so
// may read their input before it is written. Before 2.29.7 they also ignore an abort, so a lost
// rank would hang the other ranks' GPUs for good.
inline constexpr int kFirstNcclWithSoundSymmetricKernels = 23007;

// The buffers that a rank offers NCCL as *symmetric memory*: every rank has them in the same order
// and sizes, and maps all the others'. A collective on them then takes a kernel that reads its
// peers' memory directly, instead of passing data around a ring.
struct SymmetricMemory {
  struct Allocation {
    std::weak_ptr<void> memory;
    size_t bytes;
  };

  // Allocates such a buffer, or an ordinary one if `is_supported` is false or NCCL fails to.
  absl::StatusOr<Buffer> Allocate(Device& device, size_t bytes);

  bool is_supported = false;
  std::vector<Allocation> allocations;
  absl::Status status;  // NCCL's first failure to allocate, which registering then reports.
};

// The scratch memory and the kernels that a collective needs besides its communicator. They are set
// up once, and serve one epoch after another.
struct CollectiveResources {
  // A message that needs more scratch memory than this is sent in pieces.
  static constexpr size_t kScratchBytes = size_t{64} << 20;

  // Loads the kernels and allocates the scratch memory.
  absl::Status Init(Device& device, DType activation_dtype);

  SymmetricMemory symmetric;
  Buffer scratch;
  Kernel<SumParams> sum_activations;
  Kernel<SumParams> sum_floats;
  Kernel<JoinSharesParams> join_activations;
  Kernel<JoinSharesParams> join_floats;
  Kernel<ClearOtherExpertsParams> clear_other_experts;
};

// Starts to join the group that `place` describes, without waiting for the other ranks. `queue` and
// `tools` must outlive the result.
//
// NCCL's own all-reduce gives every rank the same bits, but those vary with the size of the
// message. So when `deterministic` is set, or GpuFeature::kNcclAllReduce is off, NCCL only moves
// the data, and our kernel sums it in rank order. The plain path moves it by an all-gather, and the
// fast path for large messages by an all-to-all.
absl::StatusOr<std::unique_ptr<Collective>> JoinNccl(Queue& queue, const CollectiveResources& tools,
                                                     const JoinOptions& place, bool deterministic);

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_COLLECTIVE_NCCL_COLLECTIVE_H_
