#include "coordinator/cluster/cluster_server.h"

#include <atomic>
#include <chrono>
#include <utility>

#include "absl/strings/str_replace.h"
#include "absl/synchronization/mutex.h"
#include "base/rpc.h"
#include "base/status.h"
#include "proto/rank.grpc.pb.h"

namespace shardwell {
namespace {

using Stream = grpc::ServerReaderWriter<rank::CoordinatorMessage, rank::WorkerMessage>;

// From "ipv4:10.0.0.1:4242" or "ipv6:%5B::1%5D:4242".
std::string AddressOf(std::string_view peer) {
  peer = peer.substr(0, peer.rfind(':'));
  return absl::StrReplaceAll(peer.substr(peer.find(':') + 1), {{"%5B", ""}, {"%5D", ""}});
}

// Writes on a thread of its own, so that a slow worker never holds up the engine. The engine may
// keep it for a moment after the stream has ended.
class Outbox {
 public:
  explicit Outbox(Stream* stream) : stream_(stream) {}

  void Send(const rank::CoordinatorMessage& message) {
    const absl::MutexLock lock(mutex_);
    if (writer_ != nullptr) writer_->Post([this, message] { stream_->Write(message); });
  }

  void Close() {
    std::unique_ptr<TaskQueue> closing;
    const absl::MutexLock lock(mutex_);
    closing = std::move(writer_);
  }

 private:
  Stream* const stream_;
  absl::Mutex mutex_;
  std::unique_ptr<TaskQueue> writer_ ABSL_GUARDED_BY(mutex_) = std::make_unique<TaskQueue>();
};

}  // namespace

class ClusterServer::Service final : public rank::Cluster::Service {
 public:
  explicit Service(Engine& engine) : engine_(engine) {}

  grpc::Status Attach(grpc::ServerContext* context, Stream* stream) override {
    rank::WorkerMessage message;
    if (!stream->Read(&message) || !message.has_registration()) {
      return ToGrpc(Invalid("a worker must register first"));
    }
    const std::string id = absl::StrCat("worker-", ++attached_);
    const auto outbox = std::make_shared<Outbox>(stream);
    engine_.Attach({.id = id,
                    .address = AddressOf(context->peer()),
                    .registration = message.registration(),
                    .send = std::bind_front(&Outbox::Send, outbox)});
    while (stream->Read(&message)) engine_.Deliver(id, std::exchange(message, {}));
    engine_.Detach(id);
    context->TryCancel();
    outbox->Close();
    return grpc::Status::OK;
  }

  RpcServer server;

 private:
  Engine& engine_;
  std::atomic<int> attached_ = 0;
};

ClusterServer::ClusterServer(Engine& engine) : service_(std::make_unique<Service>(engine)) {}

ClusterServer::~ClusterServer() {
  if (auto& server = service_->server.server) server->Shutdown(std::chrono::system_clock::now());
}

absl::StatusOr<std::unique_ptr<ClusterServer>> ClusterServer::Start(const std::string& host,
                                                                    int port, Engine& engine) {
  std::unique_ptr<ClusterServer> self(new ClusterServer(engine));
  ASSIGN_OR_RETURN(self->service_->server,
                   StartRpcServer(host, port, *self->service_, kMaxInternalMessageBytes));
  return self;
}

int ClusterServer::port() const { return service_->server.port; }

}  // namespace shardwell
