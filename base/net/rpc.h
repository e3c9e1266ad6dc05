// gRPC channels and servers, with the settings that all of shardwell's share.
#ifndef SHARDWELL_BASE_NET_RPC_H_
#define SHARDWELL_BASE_NET_RPC_H_

#include <grpcpp/channel.h>
#include <grpcpp/server.h>
#include <grpcpp/support/status.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/net/trust.h"

namespace shardwell {

// For messages between our own processes: a plan can carry many long prompts.
inline constexpr int kMaxInternalMessageBytes = 1 << 30;

// Notices a dead or frozen peer within 30 seconds, retries a connection every second, and ignores
// HTTP proxies. It shares no connection with another, which may be dead and not yet know it.
std::shared_ptr<grpc::Channel> OpenChannel(
    const std::string& address, const std::shared_ptr<grpc::ChannelCredentials>& credentials);

struct RpcServer {
  std::unique_ptr<grpc::Server> server;
  int port = 0;
};

// Port 0 takes any free port. A port that is in use is an error, never shared.
absl::StatusOr<RpcServer> StartRpcServer(
    const std::string& host, int port, grpc::Service& service, int max_receive_bytes,
    const std::shared_ptr<grpc::ServerCredentials>& credentials);

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_RPC_H_
