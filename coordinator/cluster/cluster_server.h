// The gRPC server on the cluster port, to which workers attach.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_CLUSTER_SERVER_H_
#define SHARDWELL_COORDINATOR_CLUSTER_CLUSTER_SERVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/net/trust.h"
#include "coordinator/cluster/engine.h"

namespace shardwell {

// Carries the rank protocol between workers' gRPC streams and the engine.
class ClusterServer {
 public:
  // Starts listening. `trust` decides which workers may attach. `engine` must outlive the server.
  static absl::StatusOr<std::unique_ptr<ClusterServer>> Start(const std::string& host, int port,
                                                              const Trust& trust, Engine& engine);
  // Closes the streams that are still open.
  ~ClusterServer();

  // Returns the port that it listens on, which the system chose if Start was given 0.
  int port() const;

 private:
  class Service;
  ClusterServer(Engine& engine, const Trust& trust);

  std::unique_ptr<Service> service_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_CLUSTER_SERVER_H_
