#ifndef SHARDWELL_WORKER_WORKER_CLIENT_H_
#define SHARDWELL_WORKER_WORKER_CLIENT_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "worker/readiness.h"
#include "worker/worker.h"

namespace shardwell {

// A Worker on a stream to its coordinator, and on another whenever that one ends.
class WorkerClient {
 public:
  WorkerClient(std::string coordinator, WorkerOptions options, Readiness::OnChange on_ready);
  // Waits for a load or a store that is still busy, so a process that must end does not call it.
  ~WorkerClient();

  // Serves until it is dismissed, or is told to stop while it has no coordinator. The queued saves
  // are then flushed, for up to 30 seconds. ABORTED means that this process is stuck or its device
  // broken, and that a new one would do.
  absl::Status Run();

  // Asks the coordinator to hand its rank over. Any thread may call it.
  void Stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_WORKER_CLIENT_H_
