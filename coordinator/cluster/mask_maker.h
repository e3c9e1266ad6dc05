#ifndef SHARDWELL_COORDINATOR_CLUSTER_MASK_MAKER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_MASK_MAKER_H_

#include <functional>
#include <vector>

#include "coordinator/cluster/options.h"
#include "coordinator/scheduler/sequence.h"
#include "proto/step.pb.h"

namespace shardwell {

// How many jobs one step's masks are divided among.
inline constexpr int kMaskJobs = 4;

// Answers `queries`, of which there must be some, by options.run_aside. `done` gets the masks and
// their uses.
void MakeMasks(std::vector<MaskQuery> queries, const ClusterOptions& options,
               std::function<void(rank::Masks)> done);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_MASK_MAKER_H_
