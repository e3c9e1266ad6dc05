// The administrative calls, which the gRPC and HTTP front ends share. They change a running server.
#ifndef SHARDWELL_COORDINATOR_API_ADMIN_SERVICE_H_
#define SHARDWELL_COORDINATOR_API_ADMIN_SERVICE_H_

#include "absl/status/statusor.h"
#include "coordinator/api/request_log.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

class Engine;
class InferenceService;

// A front end passes each call through Access::CheckAdmin, then calls its method here, and reports
// the outcome to RequestLog::OnAdminCall. The class is thread-safe.
class AdminService {
 public:
  // `engine` and `inference` must outlive the service.
  AdminService(Engine& engine, const InferenceService& inference)
      : engine_(engine), inference_(inference) {}

  // Begins a resize, and returns the server's status. It adds the sizes to `call`, for the log.
  absl::StatusOr<v1::ServerStatus> Resize(const v1::ResizeRequest& request, AdminCall& call);

 private:
  Engine& engine_;
  const InferenceService& inference_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_ADMIN_SERVICE_H_
