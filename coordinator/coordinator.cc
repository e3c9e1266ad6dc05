#include "coordinator/coordinator.h"

#include <utility>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "base/host.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/api/grpc_server.h"
#include "coordinator/api/http_routes.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/cluster/cluster_server.h"
#include "coordinator/cluster/engine.h"
#include "coordinator/deployment.h"

namespace shardwell {
namespace {

constexpr char kLoopback[] = "127.0.0.1";

void AnnounceStore(const rank::Cache& cache) {
  if (cache.store().empty()) {
    LOG(INFO) << "cache store: none";
    return;
  }
  LOG(INFO)
      << "cache store: " << cache.store() << ", capped at " << FormatBytes(cache.max_bytes())
      << ". It holds prompt tokens, generated tokens and their KV; --cache-store none turns it off";
}

}  // namespace

struct Coordinator::Parts {
  Parts(Deployment planned, bool local_workers, OnTrouble on_trouble)
      : deployment(std::move(planned)),
        engine({deployment.assignment, local_workers},
               {.ready = std::bind_front(&Parts::OnReady, this),
                .trouble = [this, on_trouble = std::move(on_trouble)](const absl::Status& why) {
                  grpc->SetServing(engine.ready());
                  on_trouble(why);
                }}) {}

  ~Parts() {
    if (http != nullptr) http->Stop();
  }

  // The cluster port opens last: until a worker attaches, the engine has no event.
  absl::Status Listen(const CoordinatorOptions& options) {
    ASSIGN_OR_RETURN(
        http, Named(HttpServer::Start(options.host, options.port, HttpRoutes(service)), "--port"));
    ASSIGN_OR_RETURN(
        grpc, Named(GrpcServer::Start(options.host, options.grpc_port, service), "--grpc-port"));
    addresses = absl::StrCat("http://", JoinHostPort(options.host, http->port()), ", gRPC ",
                             JoinHostPort(options.host, grpc->port()));
    const std::string host = options.local_workers ? kLoopback : options.host;
    ASSIGN_OR_RETURN(
        cluster, Named(ClusterServer::Start(host, options.cluster_port, engine), "--cluster-port"));
    cluster_address = JoinHostPort(host, cluster->port());
    LOG(INFO) << "listening: " << addresses << ", workers " << cluster_address;
    return absl::OkStatus();
  }

  template <typename T>
  static absl::StatusOr<T> Named(absl::StatusOr<T> started, std::string_view flag) {
    if (!started.ok()) return Annotate(started.status(), flag);
    return started;
  }

  void OnReady(const v1::ServerStatus& status) const {
    grpc->SetServing(true);
    const v1::GroupStatus& group = status.groups(0);
    const int64_t pool_tokens = int64_t{group.pool().total_pages()} * group.pool().page_tokens();
    LOG(INFO) << "ready: " << deployment.model.info.name() << " on " << group.ranks_size() << " x "
              << group.ranks(0).device() << ", with a KV pool of " << pool_tokens << " tokens, at "
              << addresses;
    LOG_IF(WARNING, pool_tokens + 1 < deployment.assignment.max_model_len())
        << "the KV pool is smaller than the context of " << deployment.assignment.max_model_len()
        << " tokens; longer requests are refused unless --kv-cache-memory-bytes "
           "or --gpu-memory-utilization is raised";
  }

  const Deployment deployment;
  std::string addresses;
  std::string cluster_address;
  // Destroyed last, since the engine and the service hold its replies.
  std::unique_ptr<HttpServer> http;
  Engine engine;
  InferenceService service{deployment.model, engine};
  std::unique_ptr<GrpcServer> grpc;
  std::unique_ptr<ClusterServer> cluster;
};

Coordinator::Coordinator(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Coordinator::~Coordinator() {
  parts_->grpc->SetServing(false);
  if (!parts_->engine.Stop(absl::Now() + absl::Seconds(40))) {
    LOG(WARNING) << "not every worker finished in time";
  }
  parts_->service.Drain();
}

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(const CoordinatorOptions& options,
                                                                OnTrouble on_trouble) {
  ASSIGN_OR_RETURN(Deployment deployment, PlanDeployment(options));
  AnnounceStore(deployment.assignment.cache());
  LOG_IF(WARNING, options.host != kLoopback && options.host != "localhost" && options.host != "::1")
      << "--host " << options.host << ": the ports have no authentication and no encryption";
  auto parts =
      std::make_unique<Parts>(std::move(deployment), options.local_workers, std::move(on_trouble));
  RETURN_IF_ERROR(parts->Listen(options));
  return std::unique_ptr<Coordinator>(new Coordinator(std::move(parts)));
}

const std::string& Coordinator::cluster_address() const { return parts_->cluster_address; }

}  // namespace shardwell
