// Divides a forward pass's latent attention into items for FlashInfer's MLA kernel.
#ifndef SHARDWELL_KERNELS_CUDA_LATENT_MLA_PLANNER_H_
#define SHARDWELL_KERNELS_CUDA_LATENT_MLA_PLANNER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/runtime/library_calls.h"
#include "kernels/views.h"

namespace shardwell::cuda {

// Some keys of as many whole tokens as a cluster has rows for. To the kernel each item is a request
// of its own, whose context ends with its last token. So no token's heads are cut by the end of a
// cluster's rows, which MlaCall warns of.
struct MlaItem {
  int sequence;
  int first_token;  // Its index in the batch.
  int tokens;
  int context;
  int first_key;
  int end_key;
  int partial;  // As in MlaWork::partial_indptr.

  // Loading the queries and writing the output take about as long as this many keys do.
  static constexpr int kFixedCost = 128;
  int cost() const { return end_key - first_key + kFixedCost; }
};

// One thread block's entries in the last five arrays of MlaWork.
struct MlaMerge {
  int start = 0;
  int end = 0;
  int partial_start = 0;
  int partial_end = 0;
  int partial_stride = 0;
};

struct MlaPlan {
  std::vector<MlaItem> items;        // They are ordered by cluster.
  std::vector<int32_t> work_indptr;  // As in MlaWork.
  std::vector<MlaMerge> merges;      // Each thread block has one.
};

// It does not touch the device.
class MlaPlanner {
 public:
  static constexpr int kMaxHeads = 2 * MlaCall::kTileRows;

  MlaPlanner(int heads, int multiprocessors)
      : heads_(heads),
        cluster_blocks_(CeilDiv(heads, MlaCall::kTileRows)),
        clusters_(multiprocessors / cluster_blocks_) {}

  // Returns the plan for a pass that computes the positions `runs`. If `splits` is false, every
  // context is left whole.
  MlaPlan Plan(std::span<const Range> runs, bool splits) const;

  int cluster_blocks() const { return cluster_blocks_; }
  int clusters() const { return clusters_; }
  int blocks() const { return clusters_ * cluster_blocks_; }
  // These two bound the items, and the rows of partial results, of any batch within `limits`. Only
  // an item that is longer than a cluster's share is split, so fewer than clusters() are, and they
  // have fewer than twice as many parts.
  int MaxItems(const BatchLimits& limits) const { return limits.tokens + clusters_; }
  int MaxPartialRows() const { return 2 * blocks() * MlaCall::kTileRows; }

 private:
  void SplitLongItems(MlaPlan& plan) const;

  const int heads_;
  const int cluster_blocks_;
  const int clusters_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_LATENT_MLA_PLANNER_H_
