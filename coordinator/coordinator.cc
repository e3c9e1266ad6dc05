// Wires the engine, the inference service and the servers together, and orders their lifetimes.
#include "coordinator/coordinator.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/log/log.h"
#include "base/host.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/api/admin_service.h"
#include "coordinator/api/grpc/grpc_server.h"
#include "coordinator/api/http/http_routes.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/tracing/trace_settings.h"
#include "coordinator/api/tracing/tracer.h"
#include "coordinator/client_limits.h"
#include "coordinator/cluster/cluster_server.h"
#include "coordinator/cluster/engine.h"
#include "coordinator/cluster/local_server.h"
#include "coordinator/deployment.h"
#include "coordinator/finish_requests.h"
#include "coordinator/served_config.h"

namespace shardwell {
namespace {

void LogCacheStore(const rank::Cache& cache) {
  if (cache.store().empty()) {
    LOG(INFO) << "cache store: none";
    return;
  }
  LOG(INFO)
      << "cache store: " << cache.store() << ", capped at " << FormatBytes(cache.max_bytes())
      << ". It holds prompt tokens, generated tokens and their KV; --cache-store none turns it off";
}

ClusterOptions ClusterOptionsOf(const CoordinatorOptions& options, const Deployment& deployment) {
  return {.assignment = deployment.assignment,
          .sizes = options.sizes(),
          .prefill = options.prefill(),
          .max_groups = options.max_data_parallel_size,
          .reserved_spares = options.spares,
          .min_size = options.min_tensor_parallel_size,
          .may_resize = options.access.enable_admin_api,
          .check_size = deployment.check_size,
          .timeouts = options.timeouts,
          .snapshot_interval = options.snapshot_interval,
          .disabled_gpu_features = deployment.disabled_gpu_features,
          .own_spares = options.local_workers ? std::optional(options.spares) : std::nullopt,
          .remote_spares = options.allow_remote_spares,
          .single_host_groups = options.single_host_groups,
          .allow_insecure = options.trust.allow_insecure};
}

// Returns the address that the cluster port binds to.
std::string ClusterHost(const CoordinatorOptions& options) {
  return options.local_workers ? "127.0.0.1" : options.host;
}

}  // namespace

// Holds the coordinator's state, so that coordinator.h needs none of these headers.
struct Coordinator::Parts {
  Parts(const CoordinatorOptions& options, Deployment planned_deployment, Access loaded_access,
        const ClientLimits& chosen_limits, std::unique_ptr<Tracer> started_tracer,
        OnCannotStart cannot_start)
      : deployment(std::move(planned_deployment)),
        access(std::move(loaded_access)),
        limits(chosen_limits),
        shutdown_timeout(options.timeouts.shutdown),
        context_follows_pool(options.max_model_len < 0),
        tracer(std::move(started_tracer)),
        engine(ClusterOptionsOf(options, deployment),
               {.ready = [this](bool ready) { grpc->SetServing(ready); },
                .opened = std::bind_front(&Parts::OnFirstReady, this),
                .news = [](const std::string& line) { LOG(INFO) << line; },
                .fault =
                    [this, cannot_start = std::move(cannot_start)](const absl::Status& fault,
                                                                   bool lasting) {
                      if (lasting && !opened && cannot_start) return cannot_start(fault);
                      LOG(WARNING) << fault.message();
                    }}),
        service(deployment.model, *deployment.adapters, engine, budget,
                !options.disable_log_requests, tracer.get()),
        admin(engine, service, std::bind_front(LocateNewWeights, options, deployment.assignment)) {}

  ~Parts() {
    if (http != nullptr) http->Stop();
  }

  // Opens the ports. The cluster port opens last, because the engine's events use the other
  // servers, and no event comes before a worker attaches.
  absl::Status Listen(const CoordinatorOptions& options, const Trust& trust) {
    const HttpServer::Options http_options{options.host, options.port, access.tls(),
                                           limits.http_connections};
    const HttpServer::Handlers routes =
        HttpRoutes(access, service, admin, options.sse_keep_alive_interval);
    ASSIGN_OR_RETURN(http, BlameFlag(HttpServer::Start(http_options, budget, routes), "--port"));
    const GrpcServer::Options grpc_options{options.host, options.grpc_port,
                                           limits.grpc_connections};
    ASSIGN_OR_RETURN(
        grpc, BlameFlag(GrpcServer::Start(grpc_options, access, service, admin), "--grpc-port"));
    client_addresses = absl::StrCat(access.tls().empty() ? "http://" : "https://",
                                    JoinHostPort(options.host, http->port()), ", gRPC ",
                                    JoinHostPort(options.host, grpc->port()));
    const std::string host = ClusterHost(options);
    ASSIGN_OR_RETURN(cluster_server,
                     BlameFlag(ClusterServer::Start(host, options.cluster_port, trust, engine),
                               "--cluster-port"));
    cluster_address = JoinHostPort(host, cluster_server->port());
    LOG(INFO) << "listening: " << client_addresses << ", workers " << cluster_address;
    if (!options.local_workers) return absl::OkStatus();
    ASSIGN_OR_RETURN(LocalListener listener, LocalListener::Open());
    cluster_address = local_server.emplace(std::move(listener), engine).address();
    return absl::OkStatus();
  }

  // Returns `started`, with `flag` before its message if it is an error.
  template <typename T>
  static absl::StatusOr<T> BlameFlag(absl::StatusOr<T> started, std::string_view flag) {
    if (!started.ok()) return Annotate(started.status(), flag);
    return started;
  }

  // Logs the "ready" line, and warns if the KV pool cannot hold a whole context.
  void OnFirstReady(const v1::ServerStatus& status) {
    opened = true;
    const auto is_ready = [](const v1::GroupStatus& group) { return group.has_pool(); };
    const v1::GroupStatus& group = *std::ranges::find_if(status.groups(), is_ready);
    const auto groups = std::ranges::count_if(status.groups(), is_ready);
    const int64_t pool_tokens = int64_t{group.pool().total_pages()} * group.pool().page_tokens();
    const int states = group.state_pool().total_pages();
    LOG(INFO) << "ready: " << deployment.model.info.name() << " on "
              << (groups > 1 ? absl::StrCat(groups, " groups of ") : "") << group.ranks_size()
              << " x " << group.ranks(0).device() << ", with a KV pool of " << pool_tokens
              << " tokens" << (states > 0 ? absl::StrCat(" and ", states, " recurrent states") : "")
              << ", at " << client_addresses;
    LOG_IF(WARNING,
           !context_follows_pool && pool_tokens + 1 < deployment.assignment.max_model_len())
        << "the KV pool is smaller than the context of " << deployment.assignment.max_model_len()
        << " tokens; longer requests are refused unless --kv-cache-memory-bytes "
           "or --gpu-memory-utilization is raised"
        << (states > 0 ? ", or --state-memory-fraction is lowered" : "");
  }

  const Deployment deployment;
  const Access access;
  const ClientLimits limits;
  const absl::Duration shutdown_timeout;
  const bool context_follows_pool;
  // It may be null. It outlives the service, and so sends the spans of the last requests.
  const std::unique_ptr<Tracer> tracer;
  MemoryBudget budget{limits.request_memory};
  std::atomic<bool> opened = false;
  std::once_flag stopping;
  std::string client_addresses;
  std::string cluster_address;
  // The HTTP server is destroyed last, since the engine and the service hold its replies.
  std::unique_ptr<HttpServer> http;
  Engine engine;
  InferenceService service;
  AdminService admin;
  std::unique_ptr<GrpcServer> grpc;
  std::unique_ptr<ClusterServer> cluster_server;
  std::optional<LocalServer> local_server;
};

Coordinator::Coordinator(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Coordinator::~Coordinator() { Stop(); }

void Coordinator::Stop() {
  Parts& parts = *parts_;
  std::call_once(parts.stopping, [&parts] {
    parts.admin.Stop();
    FinishRequests(parts.service, *parts.http, *parts.grpc, parts.shutdown_timeout);
    parts.engine.Stop();
  });
}

bool Coordinator::opened() const { return parts_->opened; }

bool Coordinator::ready() const { return parts_->engine.ready(); }

v1::ServerStatus Coordinator::Describe() const { return parts_->engine.Describe(); }

void Coordinator::NoteWorkerFailure(const std::string& description) {
  parts_->engine.NoteWorkerFailure(description);
}

std::vector<absl::Status> Coordinator::CheckOptions(const CoordinatorOptions& options) {
  std::vector<absl::Status> faults = CheckDeploymentFlags(options);
  faults.push_back(Access::Load(options.access, options.host).status());
  if (!options.otlp_traces_endpoint.empty())
    faults.push_back(TraceSettings::Read(options.otlp_traces_endpoint).status());
  std::erase(faults, absl::OkStatus());
  return faults;
}

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(
    const CoordinatorOptions& options, OnCannotStart cannot_start,
    const std::function<void()>& before_listening) {
  ASSIGN_OR_RETURN(const Trust trust, Trust::Load(options.trust));
  RETURN_IF_ERROR(Annotate(trust.CheckListener(ClusterHost(options)), "--host"));
  ASSIGN_OR_RETURN(Access access, Access::Load(options.access, options.host));
  ASSIGN_OR_RETURN(const ClientLimits limits, ChooseClientLimits(options));
  std::unique_ptr<Tracer> tracer;
  if (!options.otlp_traces_endpoint.empty()) {
    ASSIGN_OR_RETURN(tracer, Tracer::Start(options.otlp_traces_endpoint));
  }
  ASSIGN_OR_RETURN(Deployment deployment, PlanDeployment(options));
  LogCacheStore(deployment.assignment.cache());
  LOG(INFO) << "limits: " << FormatBytes(limits.request_memory) << " of memory for requests, "
            << limits.http_connections << " HTTP and " << limits.grpc_connections
            << " gRPC connections";
  LOG_IF(WARNING, !IsLoopback(options.host) && !access.authenticates())
      << "--host " << options.host
      << ": the clients' ports have no authentication; see --api-key and --ssl-certfile";
  auto parts = std::make_unique<Parts>(options, std::move(deployment), std::move(access), limits,
                                       std::move(tracer), std::move(cannot_start));
  before_listening();
  RETURN_IF_ERROR(parts->Listen(options, trust));
  return std::unique_ptr<Coordinator>(new Coordinator(std::move(parts)));
}

int Coordinator::http_port() const { return parts_->http->port(); }

const std::string& Coordinator::cluster_address() const { return parts_->cluster_address; }

}  // namespace shardwell
