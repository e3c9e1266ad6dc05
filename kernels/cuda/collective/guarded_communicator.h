#ifndef SHARDWELL_KERNELS_CUDA_COLLECTIVE_GUARDED_COMMUNICATOR_H_
#define SHARDWELL_KERNELS_CUDA_COLLECTIVE_GUARDED_COMMUNICATOR_H_

#include <memory>
#include <thread>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// With advice on what to check.
absl::Status NcclFailure(std::string_view what);

// A communicator that cannot hang its rank. NCCL raises no error when a peer freezes, and the
// backend's thread may by then be stuck in the driver, behind a kernel that waits for that peer. So
// a thread of its own watches for errors, Abort and the deadline, and aborts the communicator,
// which ends its kernels.
class GuardedCommunicator {
 public:
  GuardedCommunicator(Queue& queue, std::unique_ptr<Communicator> communicator,
                      absl::Duration timeout);
  // Leaves the queue idle and fit for another communicator, or else failed for good. Recordings of
  // this one must be gone. It gives up on an abort that waits for a frozen peer to hang up.
  ~GuardedCommunicator();

  // Returns once the call is queued.
  absl::Status Run(const CollectiveCall& call);

  // Any thread may call it.
  void Abort();

 private:
  struct State;

  static void Guard(State& state, absl::Duration timeout);

  Queue& queue_;
  const std::shared_ptr<State> state_;  // The guard keeps it, if NCCL never lets that thread go.
  std::thread guard_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_COLLECTIVE_GUARDED_COMMUNICATOR_H_
