// The parts of a Cluster that its policies for sizes and for reloading work on.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_CLUSTER_PARTS_H_
#define SHARDWELL_COORDINATOR_CLUSTER_CLUSTER_PARTS_H_

#include <functional>
#include <string>

#include "coordinator/cluster/dispatcher.h"
#include "coordinator/cluster/group.h"
#include "coordinator/cluster/memory_forecast.h"
#include "coordinator/cluster/options.h"
#include "coordinator/cluster/roster.h"

namespace shardwell {

// All that it refers to must outlive it.
struct ClusterParts {
  const ClusterOptions& options;
  const Clock& clock;
  Roster& roster;
  Groups& groups;
  Dispatcher& dispatcher;
  const MemoryForecast& forecast;
  // Takes a line for the log.
  std::function<void(const std::string&)> news;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_CLUSTER_PARTS_H_
