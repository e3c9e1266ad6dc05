// Finds cuBLASLt algorithms that give a row the same bits in any batch.
//
// By default, cuBLASLt sums in an order that varies with the number of rows. So one algorithm is
// *pinned* for each shape of weights. It would be slow for few rows, so another takes its place
// wherever that one passes the *bit test*: it gives the same bits on data that exposes any change
// of order. Nothing is timed, so the bits depend only on the GPU and the library.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_INVARIANT_GEMMS_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_INVARIANT_GEMMS_H_

#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// Remembers the algorithms that have passed. It is not thread-safe, and `queue` must outlive it.
class InvariantGemms {
 public:
  // The most rows that a problem may have. No algorithm is tested on more.
  static constexpr int kMaxRows = 4096;

  // Queues a product by some other method than cuBLASLt.
  using Standard = std::function<absl::Status(const GemmProblem&, const GemmOperands&)>;

  // Unless `standard` is null, only an algorithm that gives its bits is pinned.
  InvariantGemms(Queue& queue, Standard standard) : queue_(queue), standard_(std::move(standard)) {}

  // Returns the algorithm for `problem`, or nullopt if none passes the bit test. If the problem has
  // more rows than its shape has had before, this tests algorithms, which waits for the GPU and
  // allocates temporary memory. The test uses only the bias and the workspace of `operands`.
  absl::StatusOr<std::optional<GemmAlgorithm>> AlgorithmFor(const GemmProblem& problem,
                                                            const GemmOperands& operands);

 private:
  // Returns the algorithm to pin for a problem with kPinnedRows rows, or nullopt if none will do.
  absl::StatusOr<std::optional<GemmAlgorithm>> ChoosePinned(const GemmProblem& shape,
                                                            const GemmOperands& operands);

  Queue& queue_;
  const Standard standard_;
  // For each shape, element 0 is the pinned algorithm, and element i + 1 is the algorithm for up to
  // 2^i rows. The key is the problem with kPinnedRows rows. The list is empty for a shape that has
  // failed the test.
  std::map<GemmProblem, std::vector<GemmAlgorithm>> algorithms_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_INVARIANT_GEMMS_H_
