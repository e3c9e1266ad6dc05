// Makes the token masks of one step's constrained rows, in the background.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_MASK_MAKER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_MASK_MAKER_H_

#include <functional>
#include <vector>

#include "coordinator/cluster/options.h"
#include "coordinator/scheduler/sequence.h"
#include "proto/step.pb.h"

namespace shardwell {

// One step's masks are divided among at most this many jobs.
inline constexpr int kMaskJobs = 4;

// Runs `queries`, which must not be empty, through `options.run_in_background`. It then calls
// `done`, as a call into the cluster, with a message whose `masks` and `uses` are filled in.
void MakeMasks(std::vector<MaskQuery> queries, const ClusterOptions& options,
               std::function<void(rank::Masks)> done);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_MASK_MAKER_H_
