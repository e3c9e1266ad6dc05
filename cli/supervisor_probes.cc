// Answers a supervisor's /health and /ready probes.
#include "cli/supervisor_probes.h"

#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "base/host.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr std::chrono::seconds kMaxReportInterval{30};
constexpr size_t kMaxConnections = 64;
constexpr char kPlainText[] = "text/plain";

}  // namespace

absl::Status SupervisorProbes::Listen(const std::string& host, int port) {
  HttpServer::Handlers handlers{
      .admit =
          [](const HttpCall& call) {
            if (call.method == "GET" && (call.path == "/health" || call.path == "/ready"))
              return absl::OkStatus();
            return absl::NotFoundError("a worker has only GET /health and GET /ready");
          },
      .request = [this](const HttpCall& call,
                        const std::shared_ptr<HttpReply>& reply) { Answer(call, *reply); }};
  ASSIGN_OR_RETURN(
      server_, HttpServer::Start({.host = host, .port = port, .max_connections = kMaxConnections},
                                 budget_, std::move(handlers)));
  LOG(INFO) << "probes: http://" << JoinHostPort(host, server_->port());
  return absl::OkStatus();
}

void SupervisorProbes::Report(int ready_workers, int workers) {
  workers_ = workers;
  ready_workers_ = ready_workers;
  reported_ = Clock::now();
}

void SupervisorProbes::Answer(const HttpCall& call, HttpReply& reply) const {
  if (!call.refusal.ok()) {
    return reply.Send(absl::IsNotFound(call.refusal) ? 404 : 400, kPlainText,
                      absl::StrCat(call.refusal.message(), "\n"));
  }
  if (Clock::now() - reported_.load() > kMaxReportInterval) {
    return reply.Send(503, kPlainText, "the supervisor is stuck\n");
  }
  const int ready = ready_workers_;
  const int workers = workers_;
  reply.Send(call.path == "/health" || ready == workers ? 200 : 503, kPlainText,
             absl::StrCat(ready, " of ", workers, " workers are ready\n"));
}

}  // namespace shardwell
