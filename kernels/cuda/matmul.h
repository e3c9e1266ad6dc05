#ifndef SHARDWELL_KERNELS_CUDA_MATMUL_H_
#define SHARDWELL_KERNELS_CUDA_MATMUL_H_

#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/invariant_gemms.h"
#include "kernels/cuda/queue.h"

namespace shardwell::cuda {

// Matrix products. When deterministic, they get InvariantGemms' choice. Otherwise they get
// cuBLASLt's first suggestion, except that for a decode step's few rows its suggestions and our own
// kernel are timed on this GPU.
class Matmul {
 public:
  Matmul(Queue& queue, bool deterministic) : queue_(queue) {
    if (deterministic) invariant_.emplace(queue);
  }

  absl::Status Init(DType dtype);

  // A new shape, or more rows than it has had, may make this try things out, which waits and
  // borrows memory. So run each shape at its largest before the pool is made.
  absl::Status Run(const GemmProblem& problem, const GemmOperands& operands);

 private:
  using Method = std::optional<GemmAlgorithm>;  // None for our own kernel.

  absl::StatusOr<Method> Choose(const GemmProblem& problem, const GemmOperands& operands);
  // For 1, 2, 4, 8 and 16 rows.
  absl::StatusOr<std::vector<Method>> Tune(GemmProblem problem, GemmOperands operands);
  // Of one product, whose weights are each of `copies` in turn.
  absl::StatusOr<absl::Duration> Time(const Method& method, const GemmProblem& problem,
                                      GemmOperands operands, int copies);
  absl::Status Launch(const Method& method, const GemmProblem& problem,
                      const GemmOperands& operands);

  Queue& queue_;
  std::optional<InvariantGemms> invariant_;
  Kernel<SmallGemmParams> small_[2];  // For up to 8 rows, and 16.

  std::map<GemmProblem, Method> chosen_;
  std::map<GemmProblem, std::vector<Method>> tuned_;  // By shape.
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_MATMUL_H_
