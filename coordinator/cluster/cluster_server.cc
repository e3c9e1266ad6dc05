#include "coordinator/cluster/cluster_server.h"

#include <atomic>
#include <chrono>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/strings/str_replace.h"
#include "base/net/rpc.h"
#include "base/status.h"
#include "base/task_queue.h"
#include "proto/rank.grpc.pb.h"

namespace shardwell {
namespace {

using Stream = grpc::ServerReaderWriter<rank::CoordinatorMessage, rank::WorkerMessage>;

// Returns the IP address in a gRPC peer name, such as "ipv4:10.0.0.1:4242" or
// "ipv6:%5B::1%5D:4242".
std::string AddressOf(std::string_view peer) {
  peer = peer.substr(0, peer.rfind(':'));
  return absl::StrReplaceAll(peer.substr(peer.find(':') + 1), {{"%5B", ""}, {"%5D", ""}});
}

}  // namespace

class ClusterServer::Service final : public rank::Cluster::Service {
 public:
  Service(Engine& engine, Trust trust) : engine_(engine), trust_(std::move(trust)) {}

  grpc::Status Attach(grpc::ServerContext* context, Stream* stream) override {
    if (const absl::Status status = trust_.Check(*context); !status.ok()) {
      LOG_EVERY_N_SEC(WARNING, 10)
          << "turned away " << AddressOf(context->peer()) << ": " << status.message();
      return ToGrpc(status);
    }
    const absl::Cleanup leave = [this] { --streams_; };
    if (++streams_ > Roster::kMaxWorkers) {
      return ToGrpc(absl::ResourceExhaustedError(
          absl::StrCat("the coordinator has ", Roster::kMaxWorkers, " workers already")));
    }
    // Writes have a thread of their own, since a slow worker must never hold up the engine. The
    // engine has dropped the link by the time that Serve returns.
    TaskQueue writer;
    const auto send = [&](SharedMessage shared) {
      writer.Post([stream, shared = std::move(shared)] { stream->Write(*shared); });
    };
    const bool registered =
        engine_.Serve({.address = AddressOf(context->peer()),
                       .send = send,
                       .close = [context] { context->TryCancel(); }},
                      [stream](rank::WorkerMessage& message) { return stream->Read(&message); });
    return registered ? grpc::Status::OK : ToGrpc(Invalid("a worker must register first"));
  }

  RpcServer server;

 private:
  Engine& engine_;
  const Trust trust_;
  std::atomic<size_t> streams_ = 0;
};

ClusterServer::ClusterServer(Engine& engine, const Trust& trust)
    : service_(std::make_unique<Service>(engine, trust)) {}

ClusterServer::~ClusterServer() {
  if (auto& server = service_->server.server) server->Shutdown(std::chrono::system_clock::now());
}

absl::StatusOr<std::unique_ptr<ClusterServer>> ClusterServer::Start(const std::string& host,
                                                                    int port, const Trust& trust,
                                                                    Engine& engine) {
  std::unique_ptr<ClusterServer> self(new ClusterServer(engine, trust));
  ASSIGN_OR_RETURN(self->service_->server, StartRpcServer(host, port, *self->service_,
                                                          kMaxWorkerMessageBytes, trust.server()));
  return self;
}

int ClusterServer::port() const { return service_->server.port; }

}  // namespace shardwell
