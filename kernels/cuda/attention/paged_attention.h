#ifndef SHARDWELL_KERNELS_CUDA_ATTENTION_PAGED_ATTENTION_H_
#define SHARDWELL_KERNELS_CUDA_ATTENTION_PAGED_ATTENTION_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/attention.h"
#include "kernels/cuda/attention/attention_planner.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// A plan on the device, and the launches that carry it out. Those are the same for any plan, with
// a fixed number of blocks, so a graph of them stays right as contexts grow.
class PagedAttention final : public AttentionKernels {
 public:
  static absl::StatusOr<std::unique_ptr<PagedAttention>> Create(Queue& queue,
                                                                const AttentionLayer& layer,
                                                                const KvShape& shape,
                                                                const BatchLimits& limits,
                                                                bool deterministic);

  // As Accelerator::AttentionTestRuns.
  static absl::StatusOr<std::vector<Range>> TestRuns(Queue& queue, const AttentionLayer& layer,
                                                     const KvShape& shape);

  void Plan(std::span<const Range> runs) override;
  void RotateAndStore(const AttentionLayer& layer, const BatchView& batch, View angles, View qkv,
                      KvPool& pool) override;
  void Attend(const AttentionLayer& layer, const BatchView& batch, View qkv, const KvPool& pool,
              View out) override;

 private:
  explicit PagedAttention(Queue& queue) : queue_(queue) {}

  // Also fills in the options that follow from the layer and the kernels.
  absl::Status FindKernels(const AttentionLayer& layer, const KvShape& shape);
  template <typename T>
  absl::StatusOr<T*> Allocate(size_t count);

  Queue& queue_;
  Kernel<RotateParams> rotate_;
  // The arrays are by `wide`.
  Kernel<AttentionParams> attend_[2];
  Kernel<MergeParams> merge_;
  AttentionPlanner::Options options_;
  std::unique_ptr<AttentionPlanner> planner_;
  std::vector<Buffer> buffers_;
  PlanHeader* header_ = nullptr;
  AttentionItem* items_[2] = {};
  MergeItem* merges_ = nullptr;
  Range* groups_ = nullptr;
  Partials partials_{};
  float* carry_ = nullptr;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_ATTENTION_PAGED_ATTENTION_H_
