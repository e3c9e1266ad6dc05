#ifndef SHARDWELL_KERNELS_CUDA_GEMM_MATMUL_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_MATMUL_H_

#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/accelerator.h"
#include "kernels/cuda/experts/expert_params.h"
#include "kernels/cuda/gemm/invariant_gemms.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// Matrix products with 16-bit weights. The plain path is our own tiled kernel, which is also taken
// wherever no fast path applies. When deterministic, cuBLASLt runs InvariantGemms' choice.
// Otherwise it runs its first suggestion, except for a decode step's few rows, where its
// suggestions and our small-batch kernel can be timed on this GPU.
class Matmul {
 public:
  Matmul(Queue& queue, bool deterministic) : queue_(queue) {
    if (deterministic) invariant_.emplace(queue);
  }

  absl::Status Init(DType dtype);

  // When deterministic, a new shape, or more rows than it has had, makes this test algorithms,
  // which waits and borrows memory. So run each shape at its largest before the pool is made.
  absl::Status Run(const GemmProblem& problem, const GemmOperands& operands);

  // Call when the queue's features have changed.
  void ForgetMethods() { methods_.clear(); }

  // As Accelerator's CublasBitTest, TimeGemms and UseGemms.
  const absl::Status& bit_test() const { return bit_test_; }
  absl::StatusOr<GemmChoices> Time(void* workspace);
  absl::Status Use(const GemmChoices& choices);

 private:
  enum class Kind : uint8_t { kTiled, kSmallBatch, kCublas };
  struct Method {
    Kind kind = Kind::kTiled;
    GemmAlgorithm algorithm{};  // For kCublas.
  };

  // What timing found for one problem. Its bytes are a value of GemmChoices.
  struct Timed {
    GemmAlgorithm best_algorithm{};
    uint64_t small_batch_is_faster = 0;
  };

  absl::StatusOr<Method> Choose(const GemmProblem& problem, const GemmOperands& operands);
  // For 1, 2, 4, 8 and 16 rows.
  absl::Status TimeShape(GemmProblem problem, void* workspace, GemmChoices& choices);
  // Of one product, whose weights are each of `copies` in turn.
  absl::StatusOr<absl::Duration> TimeMethod(const Method& method, const GemmProblem& problem,
                                            GemmOperands operands, int copies);
  absl::Status Launch(const Method& method, const GemmProblem& problem,
                      const GemmOperands& operands);

  Queue& queue_;
  std::optional<InvariantGemms> invariant_;
  absl::Status bit_test_;
  Kernel<SmallGemmParams> small_[2];  // For up to 8 rows, and 16.
  Kernel<TiledGemmParams> tiled_[2];  // With short tiles, and tall ones.

  std::map<GemmProblem, Method> methods_;
  std::set<GemmProblem> shapes_to_time_;
  std::map<std::string, Timed> timed_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_MATMUL_H_
