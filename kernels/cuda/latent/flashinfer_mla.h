// The host side of FlashInfer's Hopper kernel for multi-head latent attention.
#ifndef SHARDWELL_KERNELS_CUDA_LATENT_FLASHINFER_MLA_H_
#define SHARDWELL_KERNELS_CUDA_LATENT_FLASHINFER_MLA_H_

#include <memory>
#include <optional>
#include <span>

#include "kernels/cuda/attention/library_plan.h"
#include "kernels/cuda/latent/mla_planner.h"
#include "kernels/cuda/runtime/candidate.h"
#include "kernels/latent_layout.h"

namespace shardwell::cuda {

// The arguments of LatentKernels::Attend.
struct LatentAttentionWork {
  const BatchView& batch;
  View rotated;
  const CachedRows& cache;
  View queries;
};

// Computes all of a pass, in prefill and in decode. Its launches do not depend on the plan, so a
// CUDA graph of them stays valid as contexts grow. Where it splits a context depends on the batch,
// so it is not batch invariant.
class FlashInferMla final : public Candidate<LatentAttentionWork> {
 public:
  // Allocates room for any batch within `limits`. Returns null if the kernel can never run this
  // shape. `dtype` is the activations' type, and `queue` must outlive the result.
  static absl::StatusOr<std::unique_ptr<FlashInferMla>> Create(Queue& queue,
                                                               const LatentShape& shape,
                                                               DType dtype,
                                                               const BatchLimits& limits,
                                                               int multiprocessors);

  // Implements LatentKernels::Plan. It does nothing while the candidate is switched off.
  void Plan(std::span<const Range> runs);

  std::optional<GpuFeature> feature() const override { return GpuFeature::kFlashInferMla; }
  bool batch_invariant() const override { return false; }
  bool Takes(const LatentAttentionWork& work) override;
  absl::Status Run(const LatentAttentionWork& work) override;

 private:
  FlashInferMla(Queue& queue, const LatentShape& shape, const BatchLimits& limits,
                int multiprocessors)
      : queue_(queue), shape_(shape), limits_(limits), planner_(shape.heads, multiprocessors) {}

  absl::Status Allocate();

  Queue& queue_;
  const LatentShape shape_;
  const BatchLimits limits_;
  const MlaPlanner planner_;
  Kernel<LocateContextsParams> locate_;
  PlanArray<ContextPage> first_pages_;
  // These are the arrays of MlaWork. Every item starts at row 0 of its request.
  PlanArray<> work_indptr_;
  PlanArray<> q_indptr_;
  PlanArray<> q_len_;
  PlanArray<> kv_indptr_;
  PlanArray<> kv_len_;
  PlanArray<> zeros_;
  PlanArray<> kv_start_;
  PlanArray<> kv_end_;
  PlanArray<> partial_indptr_;
  PlanArray<> merge_start_;
  PlanArray<> merge_end_;
  PlanArray<> merge_partial_start_;
  PlanArray<> merge_partial_end_;
  PlanArray<> merge_partial_stride_;
  Buffer partial_out_;
  Buffer partial_lse_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_LATENT_FLASHINFER_MLA_H_
