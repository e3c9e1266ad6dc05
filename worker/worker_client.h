// The main loop of a worker process.
#ifndef SHARDWELL_WORKER_WORKER_CLIENT_H_
#define SHARDWELL_WORKER_WORKER_CLIENT_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "worker/readiness.h"
#include "worker/worker.h"

namespace shardwell {

// Connects a Worker to its coordinator, exchanges heartbeats, and reconnects whenever the stream
// ends.
class WorkerClient {
 public:
  // `coordinator` is the address of the cluster port, or of a Unix socket.
  WorkerClient(std::string coordinator, WorkerOptions options, Readiness::OnChange on_ready);
  // Waits for any load or store operation that is still running, so a process that must exit
  // promptly should not destroy the client.
  ~WorkerClient();

  // Serves until the worker is dismissed, or is told to stop while it has no coordinator. The
  // queued saves are then flushed, for up to 30 seconds. ABORTED means that this process is stuck
  // or its device broken, and that a new process may succeed.
  absl::Status Run();

  // Asks the coordinator to hand this worker's rank over and dismiss it, which ends Run. Any thread
  // may call it.
  void Stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_WORKER_CLIENT_H_
