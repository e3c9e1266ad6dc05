// The host side of FlashInfer's Hopper kernel for prefill attention.
#ifndef SHARDWELL_KERNELS_CUDA_ATTENTION_FLASHINFER_PREFILL_H_
#define SHARDWELL_KERNELS_CUDA_ATTENTION_FLASHINFER_PREFILL_H_

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/attention.h"
#include "kernels/cuda/attention/library_plan.h"
#include "kernels/cuda/attention/prefill_planner.h"
#include "kernels/cuda/runtime/candidate.h"

namespace shardwell::cuda {

// The arguments of AttentionKernels::Attend.
struct AttentionWork {
  const AttentionLayer& layer;
  const BatchView& batch;
  View qkv;
  LayerPages pages;
  View out;
};

// What the attention of a backend needs to know besides its layers.
struct AttentionSettings {
  DType dtype = DType::kBF16;  // The activations' type.
  int multiprocessors = 0;
  int max_graph_tokens = 0;  // As in BackendTraits.
};

// Computes the long runs of a pass that is too large for a graph. Our kernels compute the other
// runs, in another order of summation, so this candidate is not batch invariant. The contexts in an
// FP8 pool are first copied to *staged* pages of bfloat16.
class FlashInferPrefill final : public Candidate<AttentionWork> {
 public:
  // Returns the planner for layers like `layer`, or nullopt if the kernel can never run them.
  static std::optional<PrefillPlanner> PlannerFor(Queue& queue, const AttentionLayer& layer,
                                                  const KvShape& shape,
                                                  const AttentionSettings& settings);
  // Allocates room for any batch within `limits`. `queue` must outlive the result.
  static absl::StatusOr<std::unique_ptr<FlashInferPrefill>> Create(Queue& queue,
                                                                   const PrefillPlanner& planner,
                                                                   const KvShape& shape,
                                                                   const BatchLimits& limits);

  // Plans the next pass, and returns the sequences whose runs this candidate takes, in rising
  // order. There are none while it is switched off.
  std::vector<int> Plan(std::span<const Range> runs);

  std::optional<GpuFeature> feature() const override { return GpuFeature::kFlashInferPrefill; }
  bool batch_invariant() const override { return false; }
  bool Takes(const AttentionWork& /*work*/) override { return items_ > 0; }
  absl::Status Run(const AttentionWork& work) override;

 private:
  FlashInferPrefill(Queue& queue, const PrefillPlanner& planner)
      : queue_(queue), planner_(planner) {}

  absl::Status AllocateStagedPages(const KvShape& shape, const BatchLimits& limits);
  // Queues the copy of the plan's pages, and returns where they will be.
  LayerPages StagePages(const AttentionWork& work);

  Queue& queue_;
  PrefillPlanner planner_;
  Kernel<LocateContextsParams> locate_;
  Kernel<WidenPagesParams> widen_;
  int items_ = 0;  // These two are of the current plan.
  int staged_count_ = 0;
  // These are the arrays of PrefillWork. Every item is tile 0 of its request.
  PlanArray<> work_indptr_;
  PlanArray<> zeros_;
  PlanArray<> head_indices_;
  PlanArray<> qo_indptr_;
  PlanArray<> qo_lens_;
  PlanArray<> kv_indptr_;
  PlanArray<> kv_lens_;
  PlanArray<ContextPage> first_pages_;
  // Only an FP8 pool has these. The page table of the staged pages is 0, 1, 2 and so on.
  PlanArray<ContextPage> staged_pages_;
  PlanArray<> staged_table_;
  Buffer staged_keys_;
  Buffer staged_values_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_ATTENTION_FLASHINFER_PREFILL_H_
