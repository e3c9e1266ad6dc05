// The host side of the mixture-of-experts operations.
#ifndef SHARDWELL_KERNELS_CUDA_EXPERTS_EXPERTS_H_
#define SHARDWELL_KERNELS_CUDA_EXPERTS_EXPERTS_H_

#include <memory>

#include "kernels/cuda/experts/cutlass_experts.h"
#include "kernels/cuda/gemm/quantized_matmul.h"

namespace shardwell::cuda {

// Launches the kernels for routing, and chooses among the candidates for the experts' products. The
// launches depend only on the number of tokens, so a CUDA graph of them is valid for any choice of
// experts. The class is not thread-safe, and the references must outlive it.
class Experts {
 public:
  Experts(Queue& queue, QuantizedMatmul& quantized, Fp8Activations& fp8_activations);

  // Looks up the kernels for type `dtype`. Call it before the other methods. With `stable_order`,
  // Route puts an expert's rows in the order of their tokens, and so alike on every rank.
  absl::Status Init(DType dtype, bool stable_order, int multiprocessors);

  // These queue Backend's Route, MatMulExperts, AdjustExperts and SumExperts.
  void Route(const Routing& routing, const float* bias, View logits, const Routes& routes);
  void Multiply(const ExpertProduct& work);
  void Adjust(const ExpertTerms& terms, const Routes& routes, View rows);
  void Sum(View rows, const Routes& routes, bool accumulate, View out);

  // Returns whether this work, which does not gather, would be faster if it did.
  bool ShouldGather(const ExpertProduct& work);

 private:
  absl::Status LaunchOwnKernel(const ExpertProduct& work);

  Queue& queue_;
  QuantizedMatmul& quantized_;
  Fp8Activations& fp8_activations_;
  SimpleCandidate<ExpertProduct> plain_;
  // Each of these is null if it can never run.
  std::unique_ptr<GroupedGemm> grouped_gemm_;
  std::unique_ptr<CutlassExperts> cutlass_;
  std::unique_ptr<CutlassFp8Experts> cutlass_fp8_;
  Kernel<ChooseExpertsParams> choose_;
  Kernel<SortRoutesParams> sort_;
  Kernel<TiledGemmParams> short_gemm_;
  Kernel<TiledGemmParams> tall_gemm_;
  Kernel<AdjustExpertsParams> adjust_;
  Kernel<SumExpertsParams> sum_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_EXPERTS_EXPERTS_H_
