// Reads the pools that a rank describes when it has loaded.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_RANK_POOLS_H_
#define SHARDWELL_COORDINATOR_CLUSTER_RANK_POOLS_H_

#include <cstdint>
#include <vector>

#include "coordinator/scheduler/pool_options.h"
#include "proto/rank.pb.h"

namespace shardwell {

// One pool of one rank.
struct RankPool {
  PoolOptions options;
  // The size of one page on that rank.
  int64_t page_bytes = 0;
};

// Returns the rank's pools, indexed by pool. Their numbers are the rank's own, and unchecked.
inline std::vector<RankPool> PoolsOf(const rank::Loaded& loaded) {
  std::vector<RankPool> pools = {{{.pages = loaded.pages()}, loaded.page_bytes()}};
  if (loaded.window() != 0) {
    pools.push_back({{Retention::kLastWindow, loaded.window(), loaded.window_pages()},
                     loaded.window_page_bytes()});
  }
  return pools;
}

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_RANK_POOLS_H_
