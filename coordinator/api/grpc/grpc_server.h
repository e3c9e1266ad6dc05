// The gRPC front end.
#ifndef SHARDWELL_COORDINATOR_API_GRPC_GRPC_SERVER_H_
#define SHARDWELL_COORDINATOR_API_GRPC_GRPC_SERVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace shardwell {

class Access;
class InferenceService;

// Serves shardwell.v1.Inference, and gRPC's standard health and reflection services, which need no
// API key. An open stream holds no thread.
class GrpcServer {
 public:
  // Listens on `host`. Port 0 takes any free port. `access` and `service` must outlive the server.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const std::string& host, int port,
                                                           const Access& access,
                                                           InferenceService& service);
  // Gives open calls a second to end.
  ~GrpcServer();

  int port() const;
  // Sets what the health service reports. It is false at first.
  void SetServing(bool serving);

 private:
  class Service;
  GrpcServer(const Access& access, InferenceService& service);

  std::unique_ptr<Service> service_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_GRPC_GRPC_SERVER_H_
