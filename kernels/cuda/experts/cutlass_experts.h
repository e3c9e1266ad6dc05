// CUTLASS's grouped GEMM for the experts' products in prefill, on Hopper.
#ifndef SHARDWELL_KERNELS_CUDA_EXPERTS_CUTLASS_EXPERTS_H_
#define SHARDWELL_KERNELS_CUDA_EXPERTS_CUTLASS_EXPERTS_H_

#include <memory>
#include <optional>

#include "kernels/cuda/experts/expert_params.h"
#include "kernels/cuda/gemm/fp8_activations.h"
#include "kernels/cuda/gemm/products.h"
#include "kernels/cuda/runtime/candidate.h"

namespace shardwell::cuda {

// Launches the grouped GEMM, after a kernel of ours that describes its groups. The host never
// learns the experts' numbers of rows, so a CUDA graph of the two is valid for any choice of
// experts.
class GroupedGemm {
 public:
  // `queue` must outlive the result.
  static absl::StatusOr<std::unique_ptr<GroupedGemm>> Create(Queue& queue, int multiprocessors);

  // Multiplies `in` in place of work.in. It has a row for each choice, and `in_scales` if it is
  // FP8.
  absl::Status Run(const ExpertProduct& work, View in, const float* in_scales = nullptr);

 private:
  GroupedGemm(Queue& queue, int multiprocessors)
      : queue_(queue), multiprocessors_(multiprocessors) {}

  Queue& queue_;
  const int multiprocessors_;
  Kernel<DescribeGroupsParams> describe_;
  Buffer workspace_;
  Buffer array_memory_;
  GroupArrays arrays_{};
};

// The candidate for bfloat16 weights. Batches of few rows stay with our kernel, so it is batch
// invariant only if it gives that kernel's bits. On a deterministic queue, it makes that bit test
// before it takes any work.
class CutlassExperts final : public Candidate<ExpertProduct> {
 public:
  // `plain` is our kernel. All the arguments must outlive the candidate.
  CutlassExperts(Queue& queue, GroupedGemm& gemm, Candidate<ExpertProduct>& plain)
      : queue_(queue), gemm_(gemm), plain_(plain) {}

  std::optional<GpuFeature> feature() const override { return GpuFeature::kCutlassExperts; }
  bool batch_invariant() const override { return passed_bit_test_.value_or(false); }
  bool Takes(const ExpertProduct& work) override;
  absl::Status Run(const ExpertProduct& work) override { return gemm_.Run(work, work.in); }

 private:
  absl::StatusOr<bool> PassesBitTest();

  Queue& queue_;
  GroupedGemm& gemm_;
  Candidate<ExpertProduct>& plain_;
  std::optional<bool> passed_bit_test_;
};

// The candidate for FP8 weights with block scales. It rounds the activations to FP8, which our
// kernel does not, so it is not batch invariant.
class CutlassFp8Experts final : public Candidate<ExpertProduct> {
 public:
  // The arguments must outlive the candidate.
  CutlassFp8Experts(GroupedGemm& gemm, Fp8Activations& activations)
      : gemm_(gemm), activations_(activations) {}

  std::optional<GpuFeature> feature() const override { return GpuFeature::kCutlassExperts; }
  bool batch_invariant() const override { return false; }
  bool Takes(const ExpertProduct& work) override;
  absl::Status Run(const ExpertProduct& work) override;

 private:
  GroupedGemm& gemm_;
  Fp8Activations& activations_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_EXPERTS_CUTLASS_EXPERTS_H_
