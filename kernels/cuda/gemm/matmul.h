// The host side of matrix products with 16-bit weights.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_MATMUL_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_MATMUL_H_

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/accelerator.h"
#include "kernels/cuda/experts/expert_params.h"
#include "kernels/cuda/gemm/invariant_gemms.h"
#include "kernels/cuda/gemm/small_gemm_params.h"
#include "kernels/cuda/runtime/candidate.h"

namespace shardwell::cuda {

// The work of a product with 16-bit weights.
struct Gemm {
  GemmProblem problem;
  GemmOperands operands;
};

// Chooses a candidate for each GEMM problem, remembers it, and launches it.
//
// The plain path is our own tiled kernel, which is also taken wherever no fast path applies. In
// deterministic mode, cuBLASLt runs the algorithm that InvariantGemms chooses. With `any_size` as
// well, that algorithm must give the tiled kernel's bits, which do not depend on a matrix's other
// outputs.
//
// Otherwise, up to kSmallGemmRows rows go to our small-batch kernel, unless timing on this GPU has
// found one of cuBLASLt's algorithms faster, and more rows go to cuBLASLt's first suggestion.
//
// The class is not thread-safe, and `queue` must outlive it.
class Matmul {
 public:
  Matmul(Queue& queue, bool any_size);

  // Looks up the kernels for type `dtype`. Call it before the other methods.
  absl::Status Init(DType dtype);

  // Queues one product. In deterministic mode, a new shape, or more rows than the shape has had
  // before, makes it test algorithms, which waits for the GPU and allocates temporary memory. So
  // run each shape at its largest before the pool takes the free memory.
  void Run(const Gemm& gemm);
  // If the small-batch kernel is the problem's method, queues it with `gating` in its epilogue, so
  // that it writes `out` in place of the operands' output. Otherwise returns false.
  bool TryRunGated(const Gemm& gemm, const Gating& gating, View out);

  // Discards the remembered methods. Call it when the queue's features have changed.
  void ForgetMethods() { methods_.clear(); }

  // These three implement Accelerator's CheckCublasBatchInvariance, TimeGemms and UseGemms. Only
  // the shapes that Run has seen are timed.
  const absl::Status& bit_test() const { return bit_test_; }
  absl::StatusOr<GemmChoices> Time(void* workspace);
  absl::Status Use(const GemmChoices& choices);

 private:
  using Method = std::shared_ptr<Candidate<Gemm>>;

  // What timing found for one problem. Its bytes are a value of GemmChoices.
  struct TimingResult {
    GemmAlgorithm best_algorithm{};
    uint64_t small_batch_is_faster = 0;
  };

  // Returns the remembered method, or else chooses one. After an error, which the queue keeps, it
  // returns the plain path.
  Candidate<Gemm>& MethodFor(const Gemm& gemm);
  absl::StatusOr<Method> Choose(const Gemm& gemm);
  // Returns the candidate that runs one of cuBLASLt's algorithms.
  Method Cublas(const GemmAlgorithm& algorithm, bool passed_bit_test = false);
  // Times one shape of weights with 1, 2, 4, 8 and 16 rows, and adds the results to `choices`.
  absl::Status TimeShape(GemmProblem problem, void* workspace, GemmChoices& choices);
  // Returns the time of one product. operands.weights has `copies` matrices, which are used in turn
  // so that they do not stay in the L2 cache.
  absl::StatusOr<absl::Duration> TimeMethod(Candidate<Gemm>& method, const GemmProblem& problem,
                                            GemmOperands operands, int copies);
  absl::Status LaunchTiled(const Gemm& gemm);
  void LaunchSmallBatch(const SmallGemmParams& params, int blocks);

  Queue& queue_;
  const bool any_size_;
  std::optional<InvariantGemms> invariant_;  // This is set only in deterministic mode.
  absl::Status bit_test_;
  Kernel<SmallGemmParams> small_[2];  // These take up to 8 rows, and up to 16.
  Kernel<TiledGemmParams> tiled_[2];  // These have short tiles, and tall ones.
  const Method plain_;
  const Method small_batch_;

  std::map<GemmProblem, Method> methods_;
  std::set<GemmProblem> shapes_to_time_;
  std::map<std::string, TimingResult> timed_;  // The key is the problem's ChoiceName.
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_MATMUL_H_
