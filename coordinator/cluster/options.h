// What the parts of a cluster share.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_OPTIONS_H_
#define SHARDWELL_COORDINATOR_CLUSTER_OPTIONS_H_

#include <functional>
#include <optional>

#include "absl/time/time.h"
#include "base/gpu_features.h"
#include "coordinator/cluster/timeouts.h"
#include "proto/rank.pb.h"

namespace shardwell {

struct ClusterOptions {
  rank::Assign assignment;
  int groups = 1;
  Timeouts timeouts;
  GpuFeatures disabled_gpu_features;
  // Set if the workers are the coordinator's own. They are then all on its host, they end with it,
  // and it first opens only when all groups and this many spares are ready.
  std::optional<int> own_spares;
  bool remote_spares = false;       // GPUs that shared a host may be joined by one from another.
  bool single_host_groups = false;  // None is formed from the spares of several hosts.
  bool allow_insecure = false;
  // Runs `work` while the cluster goes on, and afterwards `then` as a call into the cluster.
  std::function<void(std::function<void()> work, std::function<void()> then)> run_aside =
      [](const std::function<void()>& work, const std::function<void()>& then) {
        work();
        then();
      };
};

// Whoever drives the cluster sets it, before each call.
struct Clock {
  absl::Time now;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_OPTIONS_H_
