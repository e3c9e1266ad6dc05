// The values of the --*-timeout flags, and of --grow-delay.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_TIMEOUTS_H_
#define SHARDWELL_COORDINATOR_CLUSTER_TIMEOUTS_H_

#include "absl/time/time.h"

namespace shardwell {

struct Timeouts {
  // A worker that is silent for this long is fenced off.
  absl::Duration heartbeat = absl::Seconds(5);
  // A step, an export or the joining of a collective that takes this long ends the epoch.
  absl::Duration step = absl::Minutes(2);
  // A rank has this long to load its slice, once the checkpoint is on its host.
  absl::Duration load = absl::Minutes(30);
  // Requests wait this long while no group can take them, and then fail.
  absl::Duration recovery = absl::Minutes(2);
  // A coordinator or a worker that is asked to stop goes on serving for at most this long.
  absl::Duration shutdown = absl::Seconds(30);
  // A group that has shrunk grows again once enough workers have been spares for this long.
  absl::Duration grow_delay = absl::Seconds(30);
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_TIMEOUTS_H_
