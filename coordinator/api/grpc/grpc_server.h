// The gRPC front end.
#ifndef SHARDWELL_COORDINATOR_API_GRPC_GRPC_SERVER_H_
#define SHARDWELL_COORDINATOR_API_GRPC_GRPC_SERVER_H_

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace shardwell {

class Access;
class AdminService;
class InferenceService;

// Serves shardwell.v1.Inference and shardwell.v1.Admin. It also has gRPC's standard health and
// reflection services, which need no API key. An open stream holds no thread.
class GrpcServer {
 public:
  struct Options {
    std::string host;
    // Port 0 takes any free port.
    int port = 0;
    // A connection beyond this many is closed at once.
    int max_connections = 0;
  };

  // `access`, `service` and `admin` must outlive the server.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const Options& options,
                                                           const Access& access,
                                                           InferenceService& service,
                                                           AdminService& admin);
  // Gives open calls a second to end.
  ~GrpcServer();

  int port() const;
  // Returns the number of calls that have been admitted, and whose answers have yet to be sent.
  size_t open_requests() const;
  // Sets what the health service reports. It is false at first.
  void SetServing(bool serving);
  // Cancels every call and closes the port, so that the clients see an error.
  void CloseOpenRequests();

 private:
  struct Services;
  explicit GrpcServer(std::unique_ptr<Services> services);

  std::unique_ptr<Services> services_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_GRPC_GRPC_SERVER_H_
