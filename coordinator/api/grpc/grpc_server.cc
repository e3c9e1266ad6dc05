#include "coordinator/api/grpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>

#include <chrono>
#include <deque>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "base/net/rpc.h"
#include "base/status.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/request.h"
#include "proto/health.pb.h"
#include "proto/shardwell.grpc.pb.h"

namespace shardwell {
namespace {

using StreamReactor = grpc::ServerWriteReactor<v1::GenerateResponse>;

// What a unary and a streaming generation share. gRPC keeps the object until OnDone, and the
// request path for as long as it may reply.
template <typename Reactor>
class Rpc : public Reactor, public std::enable_shared_from_this<Rpc<Reactor>> {
 public:
  Reactor* Begin(const absl::Status& admitted, InferenceService& service,
                 const v1::GenerateRequest& request) {
    self_ = this->shared_from_this();
    const Call call{.stream = std::is_same_v<Reactor, StreamReactor>,
                    .reply = std::bind_front(&Rpc::OnReply, self_)};
    // The request is copied, since gRPC frees it when a cancelled call ends.
    const absl::Status queued =
        !admitted.ok()
            ? admitted
            : service.Offload(request.ByteSizeLong(), [self = self_, &service, request, call] {
                auto canceller = service.Generate(request, call);
                if (!canceller.ok()) return self->OnReply(canceller.status());
                const absl::MutexLock lock(self->mutex_);
                self->canceller_ = *std::move(canceller);
                if (self->failed_) self->canceller_();
              });
    if (!queued.ok()) OnReply(queued);
    return this;
  }

  // Also called when the deadline passes.
  void OnCancel() final { OnReply(absl::CancelledError("the call was cancelled")); }

  void OnDone() final { const auto last = std::move(self_); }

 protected:
  // Called with the lock held, and never after an error or the last message. Reactions do not run
  // inside the gRPC calls that these make. An error from OnMessage ends the call.
  virtual absl::Status OnMessage(v1::GenerateResponse message) = 0;
  virtual void OnError(const absl::Status& status) = 0;

  absl::Mutex mutex_;

 private:
  void OnReply(absl::StatusOr<v1::GenerateResponse> reply) {
    const auto keep_alive = this->shared_from_this();
    const absl::MutexLock lock(mutex_);
    if (ended_) return;
    ended_ = reply.ok() && reply->has_usage();
    const absl::Status status = reply.ok() ? OnMessage(*std::move(reply)) : reply.status();
    if (status.ok()) return;
    ended_ = failed_ = true;
    if (canceller_) canceller_();
    OnError(status);
  }

  std::shared_ptr<Rpc> self_;
  InferenceService::Canceller canceller_ ABSL_GUARDED_BY(mutex_);
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  bool failed_ ABSL_GUARDED_BY(mutex_) = false;
};

class UnaryCall final : public Rpc<grpc::ServerUnaryReactor> {
 public:
  explicit UnaryCall(v1::GenerateResponse* response) : response_(response) {}

 private:
  absl::Status OnMessage(v1::GenerateResponse message) override {
    *response_ = std::move(message);
    Finish(grpc::Status::OK);
    return absl::OkStatus();
  }
  void OnError(const absl::Status& status) override { Finish(ToGrpc(status)); }

  v1::GenerateResponse* const response_;
};

class StreamCall final : public Rpc<StreamReactor> {
 private:
  absl::Status OnMessage(v1::GenerateResponse message) override {
    if (unsent_bytes_ > kMaxUnsentBytes) {
      return absl::ResourceExhaustedError("the client is not reading its stream");
    }
    if (message.has_usage()) outcome_ = absl::OkStatus();
    unsent_bytes_ += message.ByteSizeLong();
    unsent_.push_back(std::move(message));
    if (unsent_.size() == 1) Advance();
    return absl::OkStatus();
  }

  void OnError(const absl::Status& status) override {
    outcome_ = status;
    if (unsent_.empty()) Advance();
  }

  void OnWriteDone(bool ok) override {
    const auto keep_alive = shared_from_this();
    const absl::MutexLock lock(mutex_);
    unsent_bytes_ -= unsent_.front().ByteSizeLong();
    unsent_.pop_front();
    // After a failed write the call is over, and OnCancel says so.
    if (!ok) unsent_.clear();
    Advance();
  }

  // The first unsent message is always being written.
  void Advance() {
    if (!unsent_.empty()) {
      StartWrite(&unsent_.front());
    } else if (outcome_) {
      Finish(ToGrpc(*outcome_));
    }
  }

  std::deque<v1::GenerateResponse> unsent_;
  size_t unsent_bytes_ = 0;
  std::optional<absl::Status> outcome_;
};

}  // namespace

class GrpcServer::Service final : public v1::Inference::CallbackService {
 public:
  using Context = grpc::CallbackServerContext;
  using Unary = grpc::ServerUnaryReactor;

  Service(const Access& access, InferenceService& service) : access_(access), service_(service) {}

  Unary* Generate(Context* context, const v1::GenerateRequest* request,
                  v1::GenerateResponse* response) override {
    return std::make_shared<UnaryCall>(response)->Begin(Admit(*context), service_, *request);
  }

  StreamReactor* GenerateStream(Context* context, const v1::GenerateRequest* request) override {
    return std::make_shared<StreamCall>()->Begin(Admit(*context), service_, *request);
  }

  Unary* Tokenize(Context* context, const v1::TokenizeRequest* request,
                  v1::TokenizeResponse* response) override {
    return Convert(*context, shardwell::Tokenize, *request, *response);
  }

  Unary* Detokenize(Context* context, const v1::DetokenizeRequest* request,
                    v1::DetokenizeResponse* response) override {
    return Convert(*context, shardwell::Detokenize, *request, *response);
  }

  Unary* GetModelInfo(Context* context, const v1::GetModelInfoRequest* /*request*/,
                      v1::ModelInfo* response) override {
    return AnswerNow(*context, [&] { *response = service_.model().info; });
  }

  Unary* GetStatus(Context* context, const v1::GetStatusRequest* /*request*/,
                   v1::ServerStatus* response) override {
    return AnswerNow(*context, [&] { *response = service_.GetStatus(); });
  }

  Unary* GetMetrics(Context* context, const v1::GetMetricsRequest* /*request*/,
                    v1::Metrics* response) override {
    return AnswerNow(*context, [&] { response->set_text(service_.GetMetrics()); });
  }

  RpcServer server;

 private:
  absl::Status Admit(const Context& context) const {
    const auto given = context.client_metadata().find("authorization");
    return access_.Check(given == context.client_metadata().end()
                             ? ""
                             : std::string_view(given->second.data(), given->second.size()));
  }

  Unary* AnswerNow(Context& context, const std::function<void()>& fill) const {
    Unary* reactor = context.DefaultReactor();
    const absl::Status admitted = Admit(context);
    if (admitted.ok()) fill();
    reactor->Finish(ToGrpc(admitted));
    return reactor;
  }

  // gRPC keeps both messages until the call is finished.
  template <typename Request, typename Response>
  Unary* Convert(Context& context,
                 absl::StatusOr<Response> (*convert)(const Request&, const ServedModel&),
                 const Request& request, Response& response) {
    Unary* reactor = context.DefaultReactor();
    absl::Status status = Admit(context);
    if (status.ok()) {
      status =
          service_.Offload(request.ByteSizeLong(), [this, reactor, convert, &request, &response] {
            absl::StatusOr<Response> result = convert(request, service_.model());
            if (result.ok()) response = std::move(*result);
            reactor->Finish(ToGrpc(result.status()));
          });
    }
    if (!status.ok()) reactor->Finish(ToGrpc(status));
    return reactor;
  }

  const Access& access_;
  InferenceService& service_;
};

GrpcServer::GrpcServer(const Access& access, InferenceService& service)
    : service_(std::make_unique<Service>(access, service)) {}

GrpcServer::~GrpcServer() {
  if (auto& server = service_->server.server) {
    server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  }
}

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const std::string& host, int port,
                                                              const Access& access,
                                                              InferenceService& service) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
  std::unique_ptr<GrpcServer> self(new GrpcServer(access, service));
  ASSIGN_OR_RETURN(self->service_->server,
                   StartRpcServer(host, port, *self->service_, kMaxRequestBytes,
                                  access.tls().empty() ? grpc::InsecureServerCredentials()
                                                       : TlsServer(access.tls())));
  self->SetServing(false);
  return self;
}

int GrpcServer::port() const { return service_->server.port; }

void GrpcServer::SetServing(bool serving) {
  for (const char* name : {"", v1::Inference::service_full_name()}) {
    service_->server.server->GetHealthCheckService()->SetServingStatus(name, serving);
  }
}

}  // namespace shardwell
