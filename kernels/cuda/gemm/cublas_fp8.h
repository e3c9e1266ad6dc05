// cuBLASLt's products of FP8 weights and FP8 activations, on Hopper.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_CUBLAS_FP8_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_CUBLAS_FP8_H_

#include <map>
#include <optional>

#include "kernels/cuda/gemm/fp8_activations.h"
#include "kernels/cuda/gemm/products.h"
#include "kernels/cuda/runtime/candidate.h"

namespace shardwell::cuda {

// Takes the batches that are too large for our small-batch kernel, if the weights have a scale for
// each row or for each block. It reads the same weights as our kernels do.
//
// Our kernels leave activations in 16 bits, so a token's result depends on whether this candidate
// takes its batch. It is therefore not batch invariant.
class CublasFp8 final : public Candidate<MatrixProduct> {
 public:
  // `leftover` multiplies the last rows of a batch that is no multiple of kBlockScaledRows.
  // `workspace` has kGemmWorkspaceBytes. All the arguments must outlive the candidate.
  CublasFp8(Queue& queue, Fp8Activations& activations, Candidate<MatrixProduct>& leftover,
            void* workspace)
      : queue_(queue), activations_(activations), leftover_(leftover), workspace_(workspace) {}

  std::optional<GpuFeature> feature() const override { return GpuFeature::kCublasLtFp8; }
  bool batch_invariant() const override { return false; }
  bool Takes(const MatrixProduct& work) override;
  absl::Status Run(const MatrixProduct& work) override;

 private:
  // Returns cuBLASLt's first suggestion, or nullopt if it has none.
  const std::optional<GemmAlgorithm>& AlgorithmFor(const GemmProblem& problem);

  Queue& queue_;
  Fp8Activations& activations_;
  Candidate<MatrixProduct>& leftover_;
  void* const workspace_;
  std::map<GemmProblem, std::optional<GemmAlgorithm>> algorithms_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_CUBLAS_FP8_H_
