// Reads the headers of a gRPC call.
#ifndef SHARDWELL_COORDINATOR_API_GRPC_METADATA_H_
#define SHARDWELL_COORDINATOR_API_GRPC_METADATA_H_

#include <grpcpp/server_context.h>

#include <string>

#include "coordinator/api/access.h"

namespace shardwell {

// Returns the value of one entry of the call's metadata, or "" if it has none.
inline std::string Metadata(const grpc::CallbackServerContext& context, const std::string& name) {
  const auto entry = context.client_metadata().find(name);
  if (entry == context.client_metadata().end()) return "";
  return {entry->second.data(), entry->second.size()};
}

// These apply Access::Check and Access::CheckAdmin to a call.
inline absl::Status CheckAccess(const Access& access, const grpc::CallbackServerContext& context) {
  return access.Check(Metadata(context, "authorization"));
}
inline absl::Status CheckAdminAccess(const Access& access,
                                     const grpc::CallbackServerContext& context) {
  return access.CheckAdmin([&context](const std::string& name) { return Metadata(context, name); });
}

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_GRPC_METADATA_H_
