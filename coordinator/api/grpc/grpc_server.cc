// Sets up the gRPC port, and answers the methods that describe the server. admin_methods.cc and
// grpc_call.cc serve the others.
#include "coordinator/api/grpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <chrono>
#include <utility>

#include "base/host.h"
#include "base/net/limits.h"
#include "base/net/rpc.h"
#include "base/status.h"
#include "coordinator/api/access.h"
#include "coordinator/api/grpc/admin_methods.h"
#include "coordinator/api/grpc/grpc_call.h"
#include "coordinator/api/grpc/metadata.h"
#include "coordinator/api/inference_service.h"
#include "proto/health.pb.h"
#include "proto/shardwell.grpc.pb.h"

namespace shardwell {
namespace {

using Context = grpc::CallbackServerContext;
using Inference = v1::Inference;

// A connection that has not begun to speak gRPC after this long is closed, to make room for others.
constexpr int kHandshakeTimeoutMs = 10'000;
// On a slow link, the answer to a ping waits behind megabytes of an upload.
constexpr int kClientPingTimeoutMs = kStallSeconds * 1000;
// What gRPC's buffers may take beyond the memory for requests: enough for the uploads that have
// only just begun, and so have reserved nothing yet.
constexpr size_t kUnreservedBufferBytes = 256 << 20;

// Receives the calls that CheapMethods leaves to it, and those of methods that do not exist.
class LargeMethods final : public grpc::CallbackGenericService {
 public:
  LargeMethods(const Access& access, InferenceService& service)
      : access_(access), service_(service) {}

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    return ServeGrpcCall(*context, CheckAccess(access_, *context), service_, open_calls_);
  }

  size_t open_calls() const { return open_calls_; }

 private:
  const Access& access_;
  InferenceService& service_;
  std::atomic<size_t> open_calls_ = 0;
};

using WithoutLargeMethods = Inference::WithGenericMethod_Generate<
    Inference::WithGenericMethod_GenerateStream<Inference::WithGenericMethod_Tokenize<
        Inference::WithGenericMethod_Detokenize<Inference::WithGenericMethod_Embed<
            Inference::WithGenericMethod_Score<Inference::Service>>>>>>;

// Answers the methods that describe the server, on gRPC's own threads.
class CheapMethods final
    : public Inference::WithCallbackMethod_GetModelInfo<Inference::WithCallbackMethod_GetStatus<
          Inference::WithCallbackMethod_GetMetrics<WithoutLargeMethods>>> {
 public:
  using Unary = grpc::ServerUnaryReactor;

  CheapMethods(const Access& access, InferenceService& service)
      : access_(access), service_(service) {}

  Unary* GetModelInfo(Context* context, const v1::GetModelInfoRequest* /*request*/,
                      v1::ModelInfo* response) override {
    return Answer(*context, "GetModelInfo", CheckAccess(access_, *context),
                  [&] { *response = service_.GetModelInfo(service_.GetStatus()); });
  }

  Unary* GetStatus(Context* context, const v1::GetStatusRequest* /*request*/,
                   v1::ServerStatus* response) override {
    // Whoever may begin a resize may also follow it.
    const absl::Status access_status = CheckAdminAccess(access_, *context).ok()
                                           ? absl::OkStatus()
                                           : CheckAccess(access_, *context);
    return Answer(*context, "GetStatus", access_status, [&] { *response = service_.GetStatus(); });
  }

  Unary* GetMetrics(Context* context, const v1::GetMetricsRequest* /*request*/,
                    v1::Metrics* response) override {
    return Answer(*context, "GetMetrics", CheckAccess(access_, *context),
                  [&] { response->set_text(service_.GetMetrics()); });
  }

 private:
  // `fill` writes the response, if `access_status` is OK.
  Unary* Answer(Context& context, const char* method, const absl::Status& access_status,
                const std::function<void()>& fill) const {
    Unary* reactor = context.DefaultReactor();
    if (access_status.ok()) {
      fill();
    } else {
      service_.log().OnRefused(RandomId(),
                               absl::StrCat("/", Inference::service_full_name(), "/", method),
                               access_status);
    }
    reactor->Finish(ToGrpc(access_status));
    return reactor;
  }

  const Access& access_;
  InferenceService& service_;
};

}  // namespace

struct GrpcServer::Services {
  Services(const Access& access, InferenceService& service, AdminService& admin)
      : cheap_methods(access, service),
        large_methods(access, service),
        admin_methods(NewAdminMethods(access, admin, service.log())) {}

  CheapMethods cheap_methods;
  LargeMethods large_methods;
  const std::unique_ptr<grpc::Service> admin_methods;
  RpcServer rpc;
};

GrpcServer::GrpcServer(std::unique_ptr<Services> services) : services_(std::move(services)) {}

GrpcServer::~GrpcServer() {
  services_->rpc.server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const Options& options,
                                                              const Access& access,
                                                              InferenceService& service,
                                                              AdminService& admin) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  // Reflection can describe the health service only if its messages are linked into the binary.
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
  auto services = std::make_unique<Services>(access, service, admin);
  const auto configure = [&](grpc::ServerBuilder& builder) {
    builder.RegisterService(services->admin_methods.get());
    builder.RegisterCallbackGenericService(&services->large_methods);
    builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, options.max_connections);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeTimeoutMs);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kStallSeconds * 1000);
    // Uploads are refused before they fill gRPC's buffers. This quota is for what a call cannot
    // see, such as a huge request to a cheap method. Beyond it, gRPC cancels calls of its own
    // choosing.
    builder.SetResourceQuota(
        grpc::ResourceQuota().Resize(service.budget().limit() + kUnreservedBufferBytes));
  };
  ASSIGN_OR_RETURN(
      services->rpc,
      StartRpcServer(options.host, options.port, services->cheap_methods, kMaxRequestBytes,
                     access.tls().empty() ? grpc::InsecureServerCredentials()
                                          : MakeTlsServerCredentials(access.tls()),
                     {.ping_timeout_ms = kClientPingTimeoutMs, .configure = configure}));
  std::unique_ptr<GrpcServer> self(new GrpcServer(std::move(services)));
  self->SetServing(false);
  return self;
}

int GrpcServer::port() const { return services_->rpc.port; }

size_t GrpcServer::open_requests() const { return services_->large_methods.open_calls(); }

void GrpcServer::SetServing(bool serving) {
  for (const char* name : {"", Inference::service_full_name()}) {
    services_->rpc.server->GetHealthCheckService()->SetServingStatus(name, serving);
  }
}

void GrpcServer::CloseOpenRequests() {
  services_->rpc.server->Shutdown(std::chrono::system_clock::now());
}

}  // namespace shardwell
