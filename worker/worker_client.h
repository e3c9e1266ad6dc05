#ifndef SHARDWELL_WORKER_WORKER_CLIENT_H_
#define SHARDWELL_WORKER_WORKER_CLIENT_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "worker/worker.h"

namespace shardwell {

// A Worker on a gRPC stream to its coordinator.
class WorkerClient {
 public:
  WorkerClient(std::string coordinator, WorkerOptions options);
  // Waits for a load or a store that is still busy, so a process that must end does not call it.
  ~WorkerClient();

  // Waits for the coordinator to appear, and serves until it says to stop, it is lost, or Stop is
  // called. In each case the queued saves are flushed first, for up to 30 seconds.
  absl::Status Run();

  // Any thread may call it.
  void Stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_WORKER_CLIENT_H_
