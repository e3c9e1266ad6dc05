// The work of making one row's token masks, which a cluster hands to other threads.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_MASK_JOB_H_
#define SHARDWELL_COORDINATOR_CLUSTER_MASK_JOB_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/scheduler/sequence.h"

namespace shardwell {

// Both callbacks are calls into the cluster, and are never made from within the call that hands
// over the job.
struct MaskJob {
  MaskQuery query;
  // The CPU time for which a step will wait for one request's masks, beyond that of fast ones.
  absl::Duration patience;
  // This is called at most once, if the job proves too slow to wait for. It may come after `done`.
  std::function<void()> overdue;
  // This is called once. `masks` is empty if they were no longer wanted. `cost` is kQuick if they
  // took well under `patience`.
  std::function<void(std::vector<std::string> masks, MaskCost cost)> done;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_MASK_JOB_H_
