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
  std::vector<RankPool> pools;
  for (const rank::Pool& pool : loaded.pools()) {
    const Retention retention = rank::Pool::Retention_IsValid(pool.retention())
                                    ? static_cast<Retention>(pool.retention())
                                    : Retention::kWholePrefix;
    pools.push_back({{retention, pool.window(), pool.pages()}, pool.page_bytes()});
  }
  return pools;
}

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_RANK_POOLS_H_
