// Sets gRPC's keepalive, retry and message-size arguments.
#include "base/net/rpc.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/server_builder.h>

#include "base/host.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr int kPingEveryMs = 10'000;
// Both arguments are set, because the second is the one that gRPC really applies to a keepalive
// ping.
constexpr const char* kPingTimeoutArgs[] = {GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
                                            "grpc.http2.ping_timeout_ms"};

}  // namespace

std::shared_ptr<grpc::Channel> OpenChannel(
    const std::string& address, const std::shared_ptr<grpc::ChannelCredentials>& credentials) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxInternalMessageBytes);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingEveryMs);
  for (const char* name : kPingTimeoutArgs) arguments.SetInt(name, kPeerPingTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

absl::StatusOr<RpcServer> StartRpcServer(
    const std::string& host, int port, grpc::Service& service, int max_receive_bytes,
    const std::shared_ptr<grpc::ServerCredentials>& credentials, const RpcServerOptions& options) {
  RpcServer started;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(JoinHostPort(host, port), credentials, &started.port);
  builder.RegisterService(&service);
  builder.SetMaxReceiveMessageSize(max_receive_bytes);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingEveryMs);
  for (const char* name : kPingTimeoutArgs)
    builder.AddChannelArgument(name, options.ping_timeout_ms);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kPingEveryMs / 2);
  if (options.configure) options.configure(builder);
  started.server = builder.BuildAndStart();
  if (started.server == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", JoinHostPort(host, port),
                                               ": it is in use, or not an address of this host"));
  }
  return started;
}

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace shardwell
