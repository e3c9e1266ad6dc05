// The host code that divides a forward pass's attention into items for the narrow and the wide
// kernel. attention_params.h defines the terms.
#ifndef SHARDWELL_KERNELS_CUDA_ATTENTION_ATTENTION_PLANNER_H_
#define SHARDWELL_KERNELS_CUDA_ATTENTION_ATTENTION_PLANNER_H_

#include <span>
#include <vector>

#include "kernels/cuda/attention/attention_params.h"

namespace shardwell::cuda {

// Makes one plan at a time, and does not touch the device. It is not thread-safe.
class AttentionPlanner {
 public:
  // These limit the parts and the MergeItems of a plan. The longest items are split first, and an
  // item whose parts would exceed a limit stays whole.
  static constexpr int kMaxAddedItems = 8192;
  static constexpr int kMaxMerges = 65536;

  struct Options {
    int kv_heads = 0;
    int group_size = 0;  // The most query heads that read one KV head.
    int padded_dim = 0;
    int window = kUnbounded;
    int first_key = 0;
    // How many thread blocks the GPU holds at once, of the narrow kernel and of the wide one.
    int blocks[2] = {};
    // The number of rows that Partials has room for.
    int partial_rows = 0;
    bool deterministic = false;
  };

  explicit AttentionPlanner(const Options& options) : options_(options) {}

  // Returns an upper bound on items(wide).size() for any batch within `limits`.
  int MaxItems(const BatchLimits& limits, bool wide) const;

  // Replaces the plan. `runs` has the positions that the pass computes for each sequence. A run of
  // one token always goes to the narrow kernel. If `splits` is false, every context is left whole.
  // `omitted` has the sequences that another kernel computes, in rising order.
  void Plan(std::span<const Range> runs, bool splits = true, std::span<const int> omitted = {});

  // Returns the batch for Accelerator::AttentionTestRuns. Its first run has a long context and goes
  // to the wide kernel.
  std::vector<Range> TestRuns() const;

  // Returns one kernel's items, longest first. Items that read the same keys are adjacent, so that
  // they find them in the L2 cache. The spans are valid until the next call of Plan.
  std::span<const AttentionItem> items(bool wide) const { return items_[wide ? 1 : 0]; }
  std::span<const MergeItem> merges() const { return merges_; }
  // Returns which of merges() are the wide kernel's. The narrow kernel's come before them.
  Range wide_merges() const { return {narrow_merges_, static_cast<int>(merges_.size())}; }

 private:
  // Adds an item for each strip of a run, whose first token has index `first_token` in the batch.
  void AddStrips(int sequence, int first_token, Range run);
  // Returns the number of tiles that the item's keys touch, which is the measure of its cost.
  int TilesOf(const AttentionItem& item) const;
  // Puts items in the order that items() promises.
  void Sort(std::vector<AttentionItem>& items) const;
  // Splits the items that would keep one thread block busy after the others have finished.
  void SplitLongItems(bool wide);
  // Splits items[index] at every `keys` positions from `origin`, if there is room for the parts.
  // The first part replaces the item, and the others are appended.
  void Split(std::vector<AttentionItem>& items, size_t index, int origin, int keys);

  const Options options_;
  std::vector<AttentionItem> items_[2];
  std::vector<MergeItem> merges_;
  int narrow_merges_ = 0;
  int partial_rows_ = 0;  // The rows of Partials that the plan uses.
  int added_items_ = 0;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_ATTENTION_ATTENTION_PLANNER_H_
