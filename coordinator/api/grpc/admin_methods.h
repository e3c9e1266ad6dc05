// The methods of the gRPC service Admin.
#ifndef SHARDWELL_COORDINATOR_API_GRPC_ADMIN_METHODS_H_
#define SHARDWELL_COORDINATOR_API_GRPC_ADMIN_METHODS_H_

#include <grpcpp/impl/service_type.h>

#include <memory>

namespace shardwell {

class Access;
class AdminService;
class RequestLog;

// Returns the service. The arguments must outlive it.
std::unique_ptr<grpc::Service> NewAdminMethods(const Access& access, AdminService& admin,
                                               const RequestLog& log);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_GRPC_ADMIN_METHODS_H_
