// Converts the cluster's state into the public status message.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_DESCRIBE_H_
#define SHARDWELL_COORDINATOR_CLUSTER_DESCRIBE_H_

#include "proto/shardwell.pb.h"

namespace shardwell {

class Cluster;

// Returns the part of the server's status that the cluster knows: its groups, its spares and the
// schedulers' counters.
v1::ServerStatus DescribeCluster(const Cluster& cluster);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_DESCRIBE_H_
