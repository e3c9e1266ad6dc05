// The --*-timeout flags.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_TIMEOUTS_H_
#define SHARDWELL_COORDINATOR_CLUSTER_TIMEOUTS_H_

#include "absl/time/time.h"

namespace shardwell {

struct Timeouts {
  // A worker that is silent for this long is fenced off.
  absl::Duration heartbeat = absl::Seconds(5);
  // For a step, and for joining a collective.
  absl::Duration step = absl::Minutes(2);
  // For a rank to load its slice, once the checkpoint is on its host.
  absl::Duration load = absl::Minutes(30);
  // How long requests wait while no group can take them.
  absl::Duration recovery = absl::Minutes(2);
  // How long a coordinator or a worker that is asked to stop goes on serving.
  absl::Duration shutdown = absl::Seconds(30);
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_TIMEOUTS_H_
