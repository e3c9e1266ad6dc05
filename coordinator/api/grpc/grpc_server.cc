// Implements shardwell.v1.Inference with gRPC's callback API, on top of the InferenceService.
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
#include "coordinator/api/access.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/request.h"
#include "proto/health.pb.h"
#include "proto/shardwell.grpc.pb.h"

namespace shardwell {
namespace {

using StreamReactor = grpc::ServerWriteReactor<v1::GenerateResponse>;

// The part that Generate and GenerateStream share. The object stays alive until gRPC has called
// OnDone and the InferenceService has let go of its reply callback.
template <typename Reactor>
class GenerateReactor : public Reactor,
                        public std::enable_shared_from_this<GenerateReactor<Reactor>> {
 public:
  // Starts the generation, or ends the call with `access_status` if that is an error. Returns this
  // object, for gRPC.
  Reactor* Begin(const absl::Status& access_status, InferenceService& service,
                 const v1::GenerateRequest& request) {
    self_ = this->shared_from_this();
    const GenerateCall call{.stream = std::is_same_v<Reactor, StreamReactor>,
                            .reply = std::bind_front(&GenerateReactor::OnReply, self_)};
    if (!access_status.ok()) {
      OnReply(access_status);
      return this;
    }
    // The request is copied, since gRPC frees it when a cancelled call ends.
    const absl::Status queued =
        service.Offload(request.ByteSizeLong(), [self = self_, &service, request, call] {
          auto canceller = service.Generate(request, call);
          if (!canceller.ok()) return self->OnReply(canceller.status());
          const absl::MutexLock lock(self->mutex_);
          self->canceller_ = *std::move(canceller);
          // The client may have cancelled before there was a canceller to call.
          if (self->failed_) self->canceller_();
        });
    if (!queued.ok()) OnReply(queued);
    return this;
  }

  // gRPC also calls this when the call's deadline passes.
  void OnCancel() final { OnReply(absl::CancelledError("the call was cancelled")); }

  // Drops gRPC's reference, which may destroy this object.
  void OnDone() final { const auto last = std::move(self_); }

 protected:
  // These two are called with `mutex_` held, and never after an error or the last message. gRPC
  // runs no reaction inside the calls that they make. An error from OnMessage ends the call.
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

  // The reference that is held on gRPC's behalf, from Begin until OnDone.
  std::shared_ptr<GenerateReactor> self_;
  InferenceService::Canceller canceller_ ABSL_GUARDED_BY(mutex_);
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  bool failed_ ABSL_GUARDED_BY(mutex_) = false;
};

// One call of Generate, which gets a single reply.
class UnaryCall final : public GenerateReactor<grpc::ServerUnaryReactor> {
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

// One call of GenerateStream. gRPC allows one write at a time, so later messages wait in a queue.
class StreamCall final : public GenerateReactor<StreamReactor> {
 private:
  absl::Status OnMessage(v1::GenerateResponse message) override {
    if (unsent_bytes_ > kMaxUnsentBytes) {
      return absl::ResourceExhaustedError("the client is not reading its stream");
    }
    if (message.has_usage()) final_status_ = absl::OkStatus();
    unsent_bytes_ += message.ByteSizeLong();
    unsent_.push_back(std::move(message));
    if (unsent_.size() == 1) WriteNextOrFinish();
    return absl::OkStatus();
  }

  void OnError(const absl::Status& status) override {
    final_status_ = status;
    if (unsent_.empty()) WriteNextOrFinish();
  }

  void OnWriteDone(bool ok) override {
    const auto keep_alive = shared_from_this();
    const absl::MutexLock lock(mutex_);
    unsent_bytes_ -= unsent_.front().ByteSizeLong();
    unsent_.pop_front();
    // After a failed write the call is over, and gRPC reports that through OnCancel.
    if (!ok) unsent_.clear();
    WriteNextOrFinish();
  }

  // Starts to write the first queued message. If there is none and no more will come, it finishes
  // the call.
  void WriteNextOrFinish() {
    if (!unsent_.empty()) {
      StartWrite(&unsent_.front());
    } else if (final_status_) {
      Finish(ToGrpc(*final_status_));
    }
  }

  // The first of these messages is always being written.
  std::deque<v1::GenerateResponse> unsent_;
  size_t unsent_bytes_ = 0;
  // This is set once the last message or an error has come.
  std::optional<absl::Status> final_status_;
};

}  // namespace

class GrpcServer::Service final : public v1::Inference::CallbackService {
 public:
  using Context = grpc::CallbackServerContext;
  using Unary = grpc::ServerUnaryReactor;

  Service(const Access& access, InferenceService& service) : access_(access), service_(service) {}

  Unary* Generate(Context* context, const v1::GenerateRequest* request,
                  v1::GenerateResponse* response) override {
    return std::make_shared<UnaryCall>(response)->Begin(CheckAccess(*context), service_, *request);
  }

  StreamReactor* GenerateStream(Context* context, const v1::GenerateRequest* request) override {
    return std::make_shared<StreamCall>()->Begin(CheckAccess(*context), service_, *request);
  }

  Unary* Tokenize(Context* context, const v1::TokenizeRequest* request,
                  v1::TokenizeResponse* response) override {
    return AnswerOffloaded(*context, shardwell::Tokenize, *request, *response);
  }

  Unary* Detokenize(Context* context, const v1::DetokenizeRequest* request,
                    v1::DetokenizeResponse* response) override {
    return AnswerOffloaded(*context, shardwell::Detokenize, *request, *response);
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
  // Checks the API key in the call's metadata.
  absl::Status CheckAccess(const Context& context) const {
    const auto given = context.client_metadata().find("authorization");
    return access_.Check(given == context.client_metadata().end()
                             ? ""
                             : std::string_view(given->second.data(), given->second.size()));
  }

  // Answers a cheap call on gRPC's own thread. `fill` writes the response.
  Unary* AnswerNow(Context& context, const std::function<void()>& fill) const {
    Unary* reactor = context.DefaultReactor();
    const absl::Status access_status = CheckAccess(context);
    if (access_status.ok()) fill();
    reactor->Finish(ToGrpc(access_status));
    return reactor;
  }

  // Answers a call with the result of `compute`, which runs on one of the service's threads. gRPC
  // keeps both messages alive until the call is finished.
  template <typename Request, typename Response>
  Unary* AnswerOffloaded(Context& context,
                         absl::StatusOr<Response> (*compute)(const Request&, const ServedModel&),
                         const Request& request, Response& response) {
    Unary* reactor = context.DefaultReactor();
    absl::Status status = CheckAccess(context);
    if (status.ok()) {
      status =
          service_.Offload(request.ByteSizeLong(), [this, reactor, compute, &request, &response] {
            absl::StatusOr<Response> result = compute(request, service_.model());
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
  // Reflection can describe the health service only if its messages are linked into the binary.
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
  std::unique_ptr<GrpcServer> self(new GrpcServer(access, service));
  ASSIGN_OR_RETURN(self->service_->server,
                   StartRpcServer(host, port, *self->service_, kMaxRequestBytes,
                                  access.tls().empty() ? grpc::InsecureServerCredentials()
                                                       : MakeTlsServerCredentials(access.tls())));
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
