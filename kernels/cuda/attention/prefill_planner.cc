#include "kernels/cuda/attention/prefill_planner.h"

#include <algorithm>
#include <cstddef>

#include "kernels/cuda/attention/library_plan.h"

namespace shardwell::cuda {
namespace {

constexpr int kTile = PrefillCall::kTileTokens;

// The kernel cannot split a context, so a few tokens on a long one leave most of the GPU idle. Our
// kernel can, and is taken to be half as fast. It would not split a short item either.
bool KeepsGpuBusy(std::span<const PrefillItem> items, int blocks) {
  constexpr int kShortItem = 2048;
  int64_t total = 0;
  int64_t longest = 0;
  for (const PrefillItem& item : items) {
    total += item.cost();
    longest = std::max<int64_t>(longest, item.cost());
  }
  return longest <= std::max<int64_t>(2 * total / blocks, kShortItem);
}

}  // namespace

PrefillPlan PrefillPlanner::Plan(std::span<const Range> runs) const {
  const auto first_entry = [this](int position) {
    return std::max(position + 1 - window, 0) / kPageTokens;
  };
  PrefillPlan plan;
  int tokens = 0;
  for (int sequence = 0; sequence < runs.size(); tokens += runs[sequence++].size()) {
    const Range run = runs[sequence];
    if (run.size() < kMinRunTokens) continue;
    const Range entries{first_entry(run.begin), CeilDiv(run.end, kPageTokens)};
    const auto staged = static_cast<int>(plan.staged_pages.size());
    if (max_staged_pages > 0) {
      if (staged + entries.size() > max_staged_pages) continue;
      for (int entry = entries.begin; entry < entries.end; ++entry) {
        plan.staged_pages.push_back({sequence, entry});
      }
    }
    plan.sequences.push_back(sequence);
    for (int position = run.begin; position < run.end; position += kTile) {
      const int count = std::min(kTile, run.end - position);
      const int entry = first_entry(position);
      for (int head = 0; head < query_heads; ++head) {
        plan.items.push_back({.head = head,
                              .first_token = tokens + position - run.begin,
                              .tokens = count,
                              .first_page = {sequence, entry},
                              .first_staged_page = staged + entry - entries.begin,
                              .keys = position + count - entry * kPageTokens});
      }
    }
  }
  if (plan.items.empty() || tokens < min_pass_tokens || !KeepsGpuBusy(plan.items, blocks))
    return {};
  plan.work_indptr = DealItems(plan.items, blocks);
  return plan;
}

int PrefillPlanner::MaxItems(const BatchLimits& limits) const {
  const int runs = std::min(limits.sequences, limits.tokens / kMinRunTokens);
  return (limits.tokens / kTile + runs) * query_heads;
}

// The first run has a partial tile, and starts inside a page, past the end of any usual window.
std::vector<Range> PrefillPlanner::TestRuns() const {
  constexpr int kLongestWindow = 1024;
  const int past = (window <= kLongestWindow ? window : 0) + 203;
  return {{past, past + kTile + 5}, {0, std::max(min_pass_tokens, kMinRunTokens)}};
}

}  // namespace shardwell::cuda
