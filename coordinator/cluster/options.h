// The settings and the clock that all parts of a Cluster share.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_OPTIONS_H_
#define SHARDWELL_COORDINATOR_CLUSTER_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/gpu_features.h"
#include "base/types.h"
#include "coordinator/cluster/mask_job.h"
#include "coordinator/cluster/timeouts.h"
#include "coordinator/scheduler/pool_options.h"
#include "proto/rank.pb.h"

namespace shardwell {

struct Sizes {
  bool operator==(const Sizes&) const = default;

  int ranks = 1;   // The tensor-parallel size.
  int groups = 1;  // The data-parallel size.
};

// The groups that are set aside for long prompts. They are those with the lowest indexes.
struct PrefillOptions {
  int groups = 0;
  int ranks = 0;  // Their size, or 0 if it is that of the others.
  // A prompt is long if this many of its tokens are in no pool or host tier. It is a block or more.
  int min_tokens = kBlockTokens;
};

// Returns the number of ranks in all groups of a cluster of these sizes.
inline int64_t TotalRanks(Sizes sizes, const PrefillOptions& prefill) {
  return int64_t{sizes.ranks} * (sizes.groups - prefill.groups) +
         int64_t{prefill.ranks > 0 ? prefill.ranks : sizes.ranks} * prefill.groups;
}

struct ClusterOptions {
  // Returns the full size of a group in a cluster of these sizes.
  int RanksOf(int group, Sizes of) const {
    return group < prefill.groups && prefill.ranks > 0 ? prefill.ranks : of.ranks;
  }
  // Returns how many ranks must be able to share a host's memory. Each group gets an equal part of
  // it if the coordinator starts its own workers, and otherwise all of it.
  int HostRanks(Sizes of) const { return of.ranks * (own_spares ? of.groups : 1); }

  // What every worker is told to load: the model, the limits and the cache settings. The Reloader
  // replaces the model in it once there are new weights.
  rank::Assign assignment;
  // The sizes with which the cluster starts.
  Sizes sizes;
  PrefillOptions prefill;
  // The most groups that the Autoscaler may form, or 0 if there is none, and the spares that it
  // leaves.
  int max_groups = 0;
  int reserved_spares = 0;
  // The fewest ranks to which a group may shrink, or 0 if groups never shrink.
  int min_size = 0;
  // Whether the cluster may be asked to resize, so that even ranks that start alone must be able to
  // reach others.
  bool may_resize = false;
  // Returns an error if the model cannot be split among this many ranks. If it is null, it can.
  std::function<absl::Status(int)> check_size;
  Timeouts timeouts;
  int snapshot_interval = kDefaultSnapshotInterval;  // This is as in PoolOptions.
  // The GPU features that a flag has switched off.
  GpuFeatures disabled_gpu_features;
  // This is set if the coordinator starts its own workers, as `serve` does. They are then all on
  // its host, they exit with it, and it takes its first request only when all groups and this many
  // spares are ready.
  std::optional<int> own_spares;
  // Whether a group of GPUs that share a host may take a spare from another host.
  bool remote_spares = false;
  // Whether it is forbidden to form a group from the spares of several hosts.
  bool single_host_groups = false;
  // Whether ranks may listen beyond loopback with neither a token nor TLS.
  bool allow_insecure = false;
  // Runs the jobs while the cluster goes on. Whoever drives the cluster sets this.
  std::function<void(std::vector<MaskJob>)> make_masks;
};

// The cluster's only source of time. Whoever drives the cluster sets it before each call.
struct Clock {
  absl::Time now;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_OPTIONS_H_
