#include "model/pool_pages.h"

#include <algorithm>

#include "absl/log/check.h"
#include "base/limits.h"
#include "base/types.h"

namespace shardwell {
namespace {

// Divides `bytes` between the prefix pool and a pool of sliding windows. They hold at least a page
// of each.
//
// A short sequence needs as many window pages as prefix pages, and a long one far fewer. In most
// models a window page is much the larger, so having a few prefix pages for each window page costs
// short sequences little. The prefix pool then grows to hold the longest sequence, up to half of
// the bytes, as long as the window pool can still hold one sequence's window and one step.
std::vector<int> DivideWithWindowPool(const PoolDemand& demand, int64_t bytes) {
  constexpr int64_t kMaxPagesPerWindowPage = 4;
  const PoolNeeds& prefix = demand.pools[kPrefixPool];
  const PoolNeeds& sliding = demand.pools[1];
  int64_t pages = bytes / (prefix.page_bytes + sliding.page_bytes);
  const int64_t min_window_pages =
      CeilDiv(sliding.window + kBlockTokens + demand.step_tokens, kPageTokens);
  if (pages > min_window_pages) {
    const int64_t ratio =
        std::clamp<int64_t>(demand.length / sliding.window, 1, kMaxPagesPerWindowPage);
    const int64_t by_ratio = ratio * (bytes / (ratio * prefix.page_bytes + sliding.page_bytes));
    const int64_t for_longest =
        std::min<int64_t>(CeilDiv(demand.length, kPageTokens), bytes / 2 / prefix.page_bytes);
    const int64_t most = (bytes - min_window_pages * sliding.page_bytes) / prefix.page_bytes;
    pages = std::min(most, std::max(by_ratio, for_longest));
  }
  pages = std::min<int64_t>(pages, kMaxPoolPages);
  const int64_t window_pages = (bytes - pages * prefix.page_bytes) / sliding.page_bytes;
  return {static_cast<int>(pages), static_cast<int>(std::min(window_pages, pages))};
}

PoolDemand WithoutStates(PoolDemand demand) {
  if (demand.has_states()) demand.pools.pop_back();
  return demand;
}

// Returns how many states could ever be of use beside `pages` pages of the prefix pool: three
// for each running sequence, and a snapshot for each block.
int64_t UsefulStates(const PoolDemand& demand, int64_t pages) {
  return int64_t{kStatesPerSequence} * demand.sequences + pages * kPageTokens / kBlockTokens;
}

// Gives the states their fraction of `bytes`, and the other pools the rest.
std::vector<int> DivideWithStatePool(const PoolDemand& demand, int64_t bytes) {
  const PoolDemand paged = WithoutStates(demand);
  const int64_t state_bytes = demand.pools.back().page_bytes;
  const auto wanted = static_cast<int64_t>(demand.state_fraction * static_cast<double>(bytes));
  const int64_t most = std::min({wanted / state_bytes, (bytes - paged.MinBytes()) / state_bytes,
                                 UsefulStates(demand, bytes / paged.MinBytes())});
  const int64_t states = std::clamp<int64_t>(most, kMinStates, kMaxPoolPages);
  std::vector<int> pages = DivideAmongPools(paged, bytes - states * state_bytes);
  pages.push_back(static_cast<int>(states));
  return pages;
}

}  // namespace

int64_t PoolDemand::MinBytes() const {
  int64_t bytes = 0;
  for (const PoolNeeds& pool : pools) {
    bytes += pool.page_bytes * (IsPaged(pool.retention) ? 1 : kMinStates);
  }
  return bytes;
}

// Half of what a rank's weights leave of its share is for KV, up to a quarter of that share, and no
// more than the longest sequences could fill.
int64_t DefaultHostPoolBytes(const PoolDemand& demand, int64_t share, int64_t weight_bytes) {
  const int64_t bytes = std::clamp((share - weight_bytes) / 2, share / 16, share / 4);
  const int64_t max_pages = int64_t{demand.sequences} * CeilDiv(demand.length, kPageTokens);
  const int64_t page_bytes = WithoutStates(demand).MinBytes();
  const int64_t paged_bytes = std::min(bytes / page_bytes, max_pages) * page_bytes;
  if (!demand.has_states()) return paged_bytes;
  const int64_t state_bytes = demand.pools.back().page_bytes;
  const int64_t states = std::min(bytes / state_bytes, UsefulStates(demand, max_pages));
  return std::min(bytes, paged_bytes + states * state_bytes);
}

std::vector<int> DivideAmongPools(const PoolDemand& demand, int64_t bytes) {
  if (demand.has_states()) return DivideWithStatePool(demand, bytes);
  if (demand.pools.size() == 1) {
    return {static_cast<int>(std::min<int64_t>(bytes / demand.MinBytes(), kMaxPoolPages))};
  }
  CHECK(demand.pools.size() == 2 && demand.pools[1].retention == Retention::kLastWindow);
  return DivideWithWindowPool(demand, bytes);
}

}  // namespace shardwell
