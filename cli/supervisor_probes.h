// A supervisor's /health and /ready, for an orchestrator.
#ifndef SHARDWELL_CLI_SUPERVISOR_PROBES_H_
#define SHARDWELL_CLI_SUPERVISOR_PROBES_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "base/net/http_server.h"

namespace shardwell {

// /health is about the supervisor alone, since it replaces a dead worker sooner than a new
// container could, and the other ranks then keep their weights.
class SupervisorProbes {
 public:
  absl::Status Listen(const std::string& host, int port);

  // From the supervisor's loop. Without it for 30 seconds, both probes fail.
  void Report(int ready_workers, int workers);

 private:
  using Clock = std::chrono::steady_clock;

  void Answer(const HttpCall& call, HttpReply& reply) const;

  std::atomic<Clock::time_point> reported_ = Clock::now();
  std::atomic<int> ready_workers_ = 0;
  std::atomic<int> workers_ = 1;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CLI_SUPERVISOR_PROBES_H_
