// Divides the long runs of a forward pass into items for FlashInfer's prefill kernel.
#ifndef SHARDWELL_KERNELS_CUDA_ATTENTION_PREFILL_PLANNER_H_
#define SHARDWELL_KERNELS_CUDA_ATTENTION_PREFILL_PLANNER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/attention/attention_params.h"

namespace shardwell::cuda {

// One query head of up to PrefillCall::kTileTokens tokens. To the kernel each item is a request of
// its own, whose context runs from the page in which its window starts to its last token. That
// avoids the fault that PrefillCall describes, and pages that have left the window are never read.
struct PrefillItem {
  int head;
  int first_token;  // Its index in the batch.
  int tokens;
  ContextPage first_page;
  int first_staged_page;  // The index of that page in PrefillPlan::staged_pages.
  int keys;

  // Loading the queries and writing the output take about as long as this many keys do.
  static constexpr int kFixedCost = 128;
  int cost() const { return keys + kFixedCost; }
};

struct PrefillPlan {
  // The sequences whose runs the kernel computes, in rising order.
  std::vector<int> sequences;
  std::vector<PrefillItem> items;    // They are ordered by thread block.
  std::vector<int32_t> work_indptr;  // As in PrefillWork.
  // The pages that the items read, if they are to be copied first.
  std::vector<ContextPage> staged_pages;
};

// It does not touch the device.
struct PrefillPlanner {
  // A shorter run would leave most of a tile empty.
  static constexpr int kMinRunTokens = 64;

  // Returns the plan for a pass that computes the positions `runs`. It is empty if the pass is
  // better left to our kernel.
  PrefillPlan Plan(std::span<const Range> runs) const;

  // Returns an upper bound on the items of a plan for any batch within `limits`.
  int MaxItems(const BatchLimits& limits) const;
  // Returns some runs for the self-check, all of which the kernel takes if their pages fit.
  std::vector<Range> TestRuns() const;

  int query_heads = 0;
  int window = kUnbounded;
  int blocks = 0;           // The kernel's number of thread blocks.
  int min_pass_tokens = 0;  // A pass of fewer tokens gets an empty plan.
  // The room for PrefillPlan::staged_pages. If this is zero, the kernel reads the pool itself.
  int max_staged_pages = 0;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_ATTENTION_PREFILL_PLANNER_H_
