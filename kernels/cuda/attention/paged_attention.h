// The host side of CUDA attention.
#ifndef SHARDWELL_KERNELS_CUDA_ATTENTION_PAGED_ATTENTION_H_
#define SHARDWELL_KERNELS_CUDA_ATTENTION_PAGED_ATTENTION_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/attention.h"
#include "kernels/cuda/attention/attention_planner.h"
#include "kernels/cuda/attention/flashinfer_prefill.h"

namespace shardwell::cuda {

// Keeps a plan in device memory, and launches the kernels that carry it out. The launches depend on
// BatchView::one_token_per_sequence but not on the plan, and have a fixed number of thread blocks,
// so a CUDA graph of them stays valid as contexts grow. In a pass that is too large for a graph,
// FlashInferPrefill may take some of the runs. It is not thread-safe, and `queue` must
// outlive it.
class PagedAttention final : public AttentionKernels {
 public:
  // Allocates room for the plan of any batch within `limits`. Fails if the kernels do not support
  // the layer's head size or RoPE, or if the GPU is out of memory.
  static absl::StatusOr<std::unique_ptr<PagedAttention>> Create(Queue& queue,
                                                                const AttentionLayer& layer,
                                                                const KvShape& shape,
                                                                const AttentionSettings& settings,
                                                                const BatchLimits& limits);

  // Implements Accelerator::AttentionTestRuns, without allocating device memory.
  static absl::StatusOr<std::vector<Range>> TestRuns(Queue& queue, const AttentionLayer& layer,
                                                     const KvShape& shape,
                                                     const AttentionSettings& settings);

  void Plan(std::span<const Range> runs) override;
  void RotateAndStore(const AttentionLayer& layer, const BatchView& batch, View angles, View qkv,
                      KvPool& pool) override;
  void Attend(const AttentionLayer& layer, const BatchView& batch, View qkv, const KvPool& pool,
              View out) override;

 private:
  PagedAttention(Queue& queue, KvShape shape);

  // Checks that the layer is supported, looks up its kernels, and fills in the members of
  // `options_` that follow from the two.
  absl::Status FindKernels(const AttentionLayer& layer, DType dtype);
  absl::Status LaunchOwnKernels(const AttentionWork& work);
  // Allocates a device array that lives as long as this object.
  template <typename T>
  absl::StatusOr<T*> Allocate(size_t count);

  Queue& queue_;
  const KvShape shape_;
  SimpleCandidate<AttentionWork> plain_;
  std::unique_ptr<FlashInferPrefill> flashinfer_;  // This is null if it can never run.
  Kernel<RotateParams> rotate_;
  // Index 0 of this array and of `items_` is for the narrow kernel, which serves decode, and index
  // 1 for the wide one, which serves prefill. attention_params.h defines those terms.
  Kernel<AttentionParams> attend_[2];
  Kernel<MergeParams> merge_;
  AttentionPlanner::Options options_;
  std::unique_ptr<AttentionPlanner> planner_;
  // These buffers own the device memory that the pointers below refer to.
  std::vector<Buffer> buffers_;
  PlanHeader* header_ = nullptr;
  AttentionItem* items_[2] = {};
  MergeItem* merges_ = nullptr;
  Range* groups_ = nullptr;
  Partials partials_{};
  float* carry_ = nullptr;
  int* finished_parts_ = nullptr;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_ATTENTION_PAGED_ATTENTION_H_
