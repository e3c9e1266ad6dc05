#include "kernels/cuda/gemm/block_scales.h"

#include <algorithm>
#include <utility>

#include "kernels/cuda/runtime/runtime.h"

namespace shardwell::cuda {

// Experts with one scale for a whole tensor can be given it for each block. A single matrix without
// groups needs no blocks, since cuBLASLt takes its rows' scales.
bool BlockScales::MayHave(std::span<const MatrixSource> sources, bool experts) {
  const MatrixSource& source = sources[0];
  const int group_size = source.encoding.group_size;
  const auto is_in_order = [](const MatrixSource& one) { return one.input_order.empty(); };
  return source.encoding.values == Encoding::Values::kFp8 &&
         (group_size == kScaleBlock || (experts && group_size == 0)) && source.inputs > 0 &&
         source.outputs > 0 && source.inputs % kScaleBlock == 0 &&
         (!experts || source.outputs % kScaleBlock == 0) &&
         std::ranges::all_of(sources, is_in_order);
}

BlockScales::BlockScales(std::span<const MatrixSource> sources, bool experts)
    : encoding_(sources[0].encoding),
      inputs_(sources[0].inputs),
      output_blocks_(CeilDiv(sources[0].outputs, kScaleBlock)),
      seen_(sources.size() * output_blocks_) {
  const size_t row_length = experts ? inputs_ / kScaleBlock : BlockScaleStride(inputs_);
  source_stride_ = output_blocks_ * row_length;
  output_stride_ = experts ? 1 : row_length;
  input_stride_ = experts ? output_blocks_ : 1;
  scales_.resize(sources.size() * source_stride_);
}

void BlockScales::Add(size_t source, Range rows, WeightPlanes planes) {
  std::vector<float> group_scales(inputs_ / kScaleBlock, 1);
  const absl::MutexLock lock(mutex_);
  for (int row = rows.begin; row < rows.end && rows_agree_; ++row) {
    const WeightPlanes own = planes.Skip(row - rows.begin, inputs_, encoding_);
    Convert(own.group_scales, encoding_.scale_dtype, group_scales.data(), DType::kF32,
            encoding_.Groups(inputs_));
    const size_t block = row / kScaleBlock;
    const bool is_first = !seen_[source * output_blocks_ + block];
    seen_[source * output_blocks_ + block] = true;
    for (size_t group = 0; group < group_scales.size(); ++group) {
      float& kept =
          scales_[source * source_stride_ + block * output_stride_ + group * input_stride_];
      const float scale = group_scales[group] * own.row_scales[0];
      if (is_first) kept = scale;
      if (kept != scale) rows_agree_ = false;
    }
  }
}

std::optional<std::vector<float>> BlockScales::Finish() {
  const absl::MutexLock lock(mutex_);
  if (!rows_agree_) return std::nullopt;
  return std::move(scales_);
}

}  // namespace shardwell::cuda
