// Foresees whether a rank of some tensor-parallel size would fit a worker's memory.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_MEMORY_FORECAST_H_
#define SHARDWELL_COORDINATOR_CLUSTER_MEMORY_FORECAST_H_

#include <cstdint>
#include <limits>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/cluster/member.h"
#include "coordinator/cluster/options.h"

namespace shardwell {

// What one rank would take and give. The defaults stand for a rank of which nothing is known.
struct RankForecast {
  // The memory that it takes, with its pools.
  int64_t bytes = 0;
  // The most tokens of one sequence that its pools hold.
  int64_t pool_tokens = std::numeric_limits<int64_t>::max();
};

// Works from the footprints that ranks report when they have loaded, and the memory that workers
// report when they attach. Until some worker of a platform has loaded, every size is taken to fit
// that platform. The class is not thread-safe.
class MemoryForecast {
 public:
  // The arguments must outlive the forecast.
  MemoryForecast(const ClusterOptions& options, const Clock& clock)
      : options_(options), clock_(clock) {}

  // Keeps the footprints of a member that has loaded, for all workers of its platform.
  void Learn(const Member& member);
  // Takes a member that has just prepared. A GPU reports only the memory that is free, which says
  // nothing while that `is_lent` to a trainer. It is then taken to have the most that a GPU of its
  // platform has had, and if it has less, a load finds that out.
  void ReviewMemory(Member& member, bool is_lent);

  // Returns the forecast for `member` as a rank in a cluster of `sizes`. It is an error if the rank
  // would be left without a usable KV pool, or if the member has lately failed to load such a rank.
  // Whether a CPU's host has room for all its ranks together is the caller's question.
  absl::StatusOr<RankForecast> For(const Member& member, Sizes sizes) const;

 private:
  const ClusterOptions& options_;
  const Clock& clock_;
  std::map<std::string, rank::Loaded> by_platform_;
  // The most memory that a GPU of each platform has reported.
  std::map<std::string, int64_t> gpu_memory_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_MEMORY_FORECAST_H_
