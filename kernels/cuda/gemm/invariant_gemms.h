// cuBLASLt algorithms that give a row the same bits in any batch.
//
// Left alone, cuBLASLt sums in an order that varies with the number of rows. So one algorithm is
// pinned for each weight shape. That one would be slow for few rows, so another takes its place
// wherever it gives the same bits on data that exposes any change of order. Nothing is timed, so
// the bits depend only on the GPU and the library.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_INVARIANT_GEMMS_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_INVARIANT_GEMMS_H_

#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

class InvariantGemms {
 public:
  // None is tested on more rows than this.
  static constexpr int kMaxRows = 4096;

  explicit InvariantGemms(Queue& queue) : queue_(queue) {}

  // More rows than a shape has had before make it test algorithms, which waits and borrows memory.
  // Returns none if no algorithm passes.
  absl::StatusOr<std::optional<GemmAlgorithm>> For(const GemmProblem& problem,
                                                   const GemmOperands& operands);

 private:
  Queue& queue_;
  // By shape: the pinned algorithm, and then those for up to 1, 2, 4... rows.
  std::map<GemmProblem, std::vector<GemmAlgorithm>> algorithms_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_INVARIANT_GEMMS_H_
