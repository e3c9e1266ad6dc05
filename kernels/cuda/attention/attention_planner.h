// Divides a step's attention into items for the two kernels. Plain host code.
#ifndef SHARDWELL_KERNELS_CUDA_ATTENTION_ATTENTION_PLANNER_H_
#define SHARDWELL_KERNELS_CUDA_ATTENTION_ATTENTION_PLANNER_H_

#include <span>
#include <vector>

#include "kernels/cuda/attention/attention_params.h"

namespace shardwell::cuda {

class AttentionPlanner {
 public:
  // Splitting stops at these, the longest items having had their turn.
  static constexpr int kMaxAddedItems = 8192;
  static constexpr int kMaxMerges = 65536;

  struct Options {
    int heads = 0;
    int group = 0;
    int padded_dim = 0;
    int window = kUnbounded;
    int first_key = 0;
    int blocks[2] = {};    // That the GPU holds of the narrow kernel, and of the wide one.
    int partial_rows = 0;  // The room for partial results.
    bool deterministic = false;
  };

  explicit AttentionPlanner(const Options& options) : options_(options) {}

  int MaxItems(const BatchLimits& limits, bool wide) const;

  // `runs` has each sequence's positions. A single token always goes to the narrow kernel. Without
  // `splits`, every context is left whole.
  void Plan(std::span<const Range> runs, bool splits = true);

  // As Accelerator::AttentionTestRuns. The first run is a long one for the wide kernel.
  std::vector<Range> TestRuns() const;

  // Longest first, and those that read the same keys together, while they are in the L2 cache.
  std::span<const AttentionItem> items(bool wide) const { return items_[wide ? 1 : 0]; }
  std::span<const MergeItem> merges() const { return merges_; }

 private:
  void AddStrips(int sequence, int first_token, Range run);
  int TilesOf(const AttentionItem& item) const;
  void Sort(std::vector<AttentionItem>& items) const;
  void SplitLongItems(bool wide);
  // Cuts it at multiples of `keys` from `origin`, if there is room for the parts.
  void Split(std::vector<AttentionItem>& items, size_t index, int origin, int keys);

  const Options options_;
  std::vector<AttentionItem> items_[2];
  std::vector<MergeItem> merges_;
  int partial_rows_ = 0;
  int added_items_ = 0;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_ATTENTION_ATTENTION_PLANNER_H_
