#ifndef SHARDWELL_COORDINATOR_API_GRPC_GRPC_SERVER_H_
#define SHARDWELL_COORDINATOR_API_GRPC_GRPC_SERVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/api/access.h"
#include "coordinator/api/inference_service.h"

namespace shardwell {

// Serves shardwell.v1, with standard health and reflection, which need no API key. An open stream
// holds no thread.
class GrpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const std::string& host, int port,
                                                           const Access& access,
                                                           InferenceService& service);
  // Gives open calls a second to end.
  ~GrpcServer();

  int port() const;
  // What the health service says. False at first.
  void SetServing(bool serving);

 private:
  class Service;
  GrpcServer(const Access& access, InferenceService& service);

  std::unique_ptr<Service> service_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_GRPC_GRPC_SERVER_H_
