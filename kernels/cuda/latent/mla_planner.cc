#include "kernels/cuda/latent/mla_planner.h"

#include <algorithm>

#include "kernels/cuda/attention/library_plan.h"

namespace shardwell::cuda {
namespace {

// A shorter part is not worth the cost of starting and merging it.
constexpr int kMinPartKeys = 2 * MlaCall::kTileKeys;

// Returns the number of keys that all of an item's tokens see. Parts start only among those, so
// that every row has a key in every part.
int CommonKeys(const MlaItem& item) { return item.context - item.tokens + 1; }

}  // namespace

MlaPlan MlaPlanner::Plan(std::span<const Range> runs, bool splits) const {
  const int item_tokens = cluster_blocks_ * MlaCall::kTileRows / heads_;
  MlaPlan plan;
  int token = 0;
  for (int sequence = 0; sequence < runs.size(); ++sequence) {
    for (int position = runs[sequence].begin; position < runs[sequence].end;) {
      const int tokens = std::min(item_tokens, runs[sequence].end - position);
      position += tokens;
      plan.items.push_back({.sequence = sequence,
                            .first_token = token,
                            .tokens = tokens,
                            .context = position,
                            .first_key = 0,
                            .end_key = position,
                            .partial = -1});
      token += tokens;
    }
  }
  if (splits) SplitLongItems(plan);
  plan.merges.resize(blocks());
  plan.work_indptr = DealItems(plan.items, clusters_);
  return plan;
}

void MlaPlanner::SplitLongItems(MlaPlan& plan) const {
  int64_t total = 0;
  for (const MlaItem& item : plan.items) total += item.context;
  const auto share = static_cast<int>(CeilDiv<int64_t>(total, clusters_));
  const int part_keys = RoundUp(std::max(share, kMinPartKeys), MlaCall::kTileKeys);
  const auto is_long = [&](const MlaItem& item) { return CommonKeys(item) > part_keys; };
  const auto long_items = static_cast<int>(std::ranges::count_if(plan.items, is_long));

  int partial_rows = 0;
  for (size_t i = 0, whole_items = plan.items.size(); i < whole_items; ++i) {
    const MlaItem whole = plan.items[i];
    if (!is_long(whole)) continue;
    const int parts = CeilDiv(CommonKeys(whole), part_keys);
    const int rows = whole.tokens * heads_;
    const int first_row = whole.first_token * heads_;
    // The thread blocks are shared out among the split items, to merge them.
    const int block_rows = CeilDiv(rows, blocks() / long_items);
    for (int row = 0; row < rows; row += block_rows) {
      plan.merges.push_back({.start = first_row + row,
                             .end = first_row + std::min(row + block_rows, rows),
                             .partial_start = partial_rows + row,
                             .partial_end = partial_rows + parts * rows,
                             .partial_stride = rows});
    }
    for (int index = 0; index < parts; ++index, partial_rows += rows) {
      MlaItem& part = index == 0 ? plan.items[i] : plan.items.emplace_back(whole);
      part.first_key = index * part_keys;
      if (index + 1 < parts) part.end_key = part.first_key + part_keys;
      part.partial = partial_rows;
    }
  }
}

}  // namespace shardwell::cuda
