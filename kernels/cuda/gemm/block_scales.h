// Recovers the scale of each block of an FP8 matrix, which cuBLASLt and CUTLASS want. An Encoding
// has a scale for each row of a block, since a rank's share of the outputs may start anywhere.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_BLOCK_SCALES_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_BLOCK_SCALES_H_

#include <optional>
#include <span>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "kernels/backend.h"

namespace shardwell::cuda {

// Collects the scales while a matrix, or a stack of experts, is loaded. It is thread-safe.
class BlockScales {
 public:
  // Returns whether the sources' encoding and shape allow a product with block scales.
  static bool MayHave(std::span<const MatrixSource> sources, bool experts);

  // The scales of experts are laid out as DescribeGroupsParams::weight_scales, and those of a
  // single matrix as GemmScaling::kBlocks says.
  BlockScales(std::span<const MatrixSource> sources, bool experts);

  // Takes the scales of some rows of the source with this index.
  void Add(size_t source, Range rows, WeightPlanes planes);

  // Returns the scales, or nullopt if the rows of some block have different ones.
  std::optional<std::vector<float>> Finish();

 private:
  const Encoding encoding_;
  const int inputs_;
  const int output_blocks_;
  // These are the distances in scales_ from one source, or one block, to the next.
  size_t source_stride_ = 0;
  size_t output_stride_ = 0;
  size_t input_stride_ = 0;

  absl::Mutex mutex_;
  std::vector<float> scales_ ABSL_GUARDED_BY(mutex_);
  // For each block of outputs of each source, whether any of its rows has been added.
  std::vector<bool> seen_ ABSL_GUARDED_BY(mutex_);
  bool rows_agree_ ABSL_GUARDED_BY(mutex_) = true;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_BLOCK_SCALES_H_
