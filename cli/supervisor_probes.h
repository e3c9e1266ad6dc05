// The HTTP server with which a supervisor answers an orchestrator's /health and /ready probes.
#ifndef SHARDWELL_CLI_SUPERVISOR_PROBES_H_
#define SHARDWELL_CLI_SUPERVISOR_PROBES_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "base/net/http_server.h"

namespace shardwell {

// /ready succeeds while all workers are ready. /health depends only on the supervisor, because that
// replaces a dead worker sooner than a new container could start, and the other ranks keep their
// weights. Report may run while the server's threads answer probes.
class SupervisorProbes {
 public:
  // Starts the server and logs its address. Port 0 picks a free port.
  absl::Status Listen(const std::string& host, int port);

  // Records how many workers are ready. The supervisor's loop calls it, and both probes fail if 30
  // seconds pass without a call.
  void Report(int ready_workers, int workers);

 private:
  using Clock = std::chrono::steady_clock;

  void Answer(const HttpCall& call, HttpReply& reply) const;

  std::atomic<Clock::time_point> reported_ = Clock::now();
  std::atomic<int> ready_workers_ = 0;
  std::atomic<int> workers_ = 1;
  // A probe has no body, so this is only for headers that arrive in pieces.
  MemoryBudget budget_{size_t{16} << 20};
  std::unique_ptr<HttpServer> server_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CLI_SUPERVISOR_PROBES_H_
