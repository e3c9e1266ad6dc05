// Wraps an NCCL communicator so that a lost or frozen peer causes an error instead of a hang.
#ifndef SHARDWELL_KERNELS_CUDA_COLLECTIVE_GUARDED_COMMUNICATOR_H_
#define SHARDWELL_KERNELS_CUDA_COLLECTIVE_GUARDED_COMMUNICATOR_H_

#include <memory>
#include <thread>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// Returns an UNAVAILABLE error that says `what` happened, followed by advice on what to check.
absl::Status NcclFailure(std::string_view what);

// A communicator that cannot hang its rank. NCCL raises no error when a peer freezes, and the
// backend's thread may by then be stuck in the driver, behind a kernel that waits for that peer. So
// a watchdog thread looks out for an NCCL error, a call of Abort, or a timeout. It then aborts the
// communicator, which ends its kernels.
class GuardedCommunicator {
 public:
  // `queue` must outlive this object. The communicator fails once work on the queue has gone
  // unawaited for longer than `timeout`.
  GuardedCommunicator(Queue& queue, std::unique_ptr<Communicator> communicator,
                      absl::Duration timeout);
  // Aborts the communicator. Afterwards the queue is either idle and fit for another communicator,
  // or permanently failed. Every graph that captured a call of Run must be destroyed first. If
  // NCCL's abort waits too long for a frozen peer to disconnect, the watchdog thread is abandoned.
  ~GuardedCommunicator();

  // Queues `call` on the queue's stream, and returns without waiting for it to run.
  absl::Status Run(const CollectiveCall& call);

  // Registers symmetric memory, and waits until every rank has done so.
  absl::Status Register(void* memory, size_t bytes);

  // Fails the communicator, which ends every wait on the queue. Any thread may call it.
  void Abort();

 private:
  struct State;

  // Calls `start` once the communicator has settled, and waits until it has settled again.
  absl::Status Call(absl::FunctionRef<absl::Status(Communicator&, Stream&)> start);

  // Polls until there is a failure, and then aborts the communicator.
  static void RunWatchdog(State& state, absl::Duration timeout);

  Queue& queue_;
  // The watchdog shares this, because it outlives this object if NCCL's abort never returns.
  const std::shared_ptr<State> state_;
  std::thread watchdog_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_COLLECTIVE_GUARDED_COMMUNICATOR_H_
