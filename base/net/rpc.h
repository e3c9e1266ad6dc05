// Creates gRPC channels and servers, with the settings that all of shardwell's share.
#ifndef SHARDWELL_BASE_NET_RPC_H_
#define SHARDWELL_BASE_NET_RPC_H_

#include <grpcpp/channel.h>
#include <grpcpp/server.h>
#include <grpcpp/support/status.h>

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/net/trust.h"

namespace shardwell {

// The limit on a message between our own processes. It is high because a step's plan can carry many
// long prompts.
inline constexpr int kMaxInternalMessageBytes = 1 << 30;

// Returns a channel that notices a dead or frozen peer within 30 seconds, retries its connection
// every second, and ignores HTTP proxies. It does not share another channel's connection, which may
// be dead without that having been noticed.
std::shared_ptr<grpc::Channel> OpenChannel(
    const std::string& address, const std::shared_ptr<grpc::ChannelCredentials>& credentials);

// A running server, and the port that it listens on.
struct RpcServer {
  std::unique_ptr<grpc::Server> server;
  int port = 0;
};

// How long a peer in the cluster may take to answer a ping before its connection is closed.
inline constexpr int kPeerPingTimeoutMs = 20'000;

// Settings in which a server for clients differs from those within the cluster.
struct RpcServerOptions {
  int ping_timeout_ms = kPeerPingTimeoutMs;
  // If this is set, it adds further settings.
  std::function<void(grpc::ServerBuilder&)> configure;
};

// Serves `service`, which must outlive the server. Port 0 takes any free port. A port that is in
// use is an error, and is never shared.
absl::StatusOr<RpcServer> StartRpcServer(
    const std::string& host, int port, grpc::Service& service, int max_receive_bytes,
    const std::shared_ptr<grpc::ServerCredentials>& credentials,
    const RpcServerOptions& options = {});

// These convert between the two kinds of status. They keep the code and the message, and drop
// payloads.
grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_NET_RPC_H_
