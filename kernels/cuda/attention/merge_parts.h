// Merges the parts of rows whose contexts were split. attention_params.h defines the terms.
#ifndef SHARDWELL_KERNELS_CUDA_ATTENTION_MERGE_PARTS_H_
#define SHARDWELL_KERNELS_CUDA_ATTENTION_MERGE_PARTS_H_

#include "kernels/cuda/attention/softmax_rows.h"

namespace shardwell::cuda {

// A thread merges this many consecutive dimensions of a row, which it loads at once.
inline constexpr int kMergedDims = sizeof(Chunk) / sizeof(float);

// Merges the parts of one row in order, for the dimensions from `dim` on, and writes the output.
template <typename T>
DEVICE void MergeParts(const MergeParams& p, const MergeItem& merge, int kv_head, int dim) {
  constexpr int kBatch = 8;
  const int head = p.groups[kv_head].begin + merge.head_in_group;
  if (head >= p.groups[kv_head].end || dim >= p.pages.head_dim) return;
  const int partial = merge.partial + kv_head * merge.rows;
  const int step = p.pages.kv_heads * merge.rows;
  const auto values_at = [&](int row) {
    return *reinterpret_cast<const Chunk*>(p.partials.values + row * p.pages.padded_dim + dim);
  };
  RowStats stats = p.partials.stats[partial];
  Chunk total = values_at(partial);
#pragma unroll 1
  for (int first = 1; first < merge.parts; first += kBatch) {
    // A batch is loaded before any of it is used, so that the loads overlap. The batch is filled up
    // with parts that have seen no key, which change nothing.
    RowStats part_stats[kBatch];
    Chunk parts[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const bool in_range = first + i < merge.parts;
      const int at = partial + (first + i) * step;
      part_stats[i] = in_range ? p.partials.stats[at] : RowStats{kNoScore, 0};
      parts[i] = in_range ? values_at(at) : Chunk{};
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const StateMerger merger(stats, part_stats[i]);
#pragma unroll
      for (int d = 0; d < kMergedDims; ++d) {
        total.words[d] = BitsOf(merger(FloatOf(total.words[d]), FloatOf(parts[i].words[d])));
      }
      stats = merger.stats();
    }
  }
  const float inverse = ScaleOfHead(p.value_scales, kv_head) / SumWithSink(stats, p.sinks, head);
  T* out = RowOf<T>(p.out, merge.token) + head * p.pages.head_dim + dim;
#pragma unroll
  for (int d = 0; d < kMergedDims; d += 2) {
    if (dim + d >= p.pages.head_dim) break;
    *reinterpret_cast<uint32_t*>(out + d) =
        Pack<T>(FloatOf(total.words[d]) * inverse, FloatOf(total.words[d + 1]) * inverse);
  }
}

// The merge kernel, for the rows of the wide kernel.
template <typename T>
struct Merge : PlainKernel<MergeParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const Range rows = p.header->wide_merges;
    const int head_threads = p.pages.padded_dim / kMergedDims;
    const int row_threads = p.pages.kv_heads * head_threads;
    const int64_t count = int64_t{rows.end - rows.begin} * row_threads;
    for (int64_t i = GridThread(); i < count; i += BlockCount() * kThreads) {
      const auto row = static_cast<int>(i / row_threads);
      const auto in_row = static_cast<int>(i - int64_t{row} * row_threads);
      MergeParts<T>(p, p.merges[rows.begin + row], in_row / head_threads,
                    in_row % head_threads * kMergedDims);
    }
  }
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_ATTENTION_MERGE_PARTS_H_
