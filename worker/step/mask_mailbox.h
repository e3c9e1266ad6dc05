// Passes token masks for structured output from the thread that receives them to the thread that
// runs steps.
#ifndef SHARDWELL_WORKER_STEP_MASK_MAILBOX_H_
#define SHARDWELL_WORKER_STEP_MASK_MAILBOX_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "proto/step.pb.h"

namespace shardwell {

// Serves the steps of one epoch. It holds the masks of at most one step, since the coordinator
// makes the next step's only when every rank has finished this one. Thread-safe.
class MaskMailbox {
 public:
  // `ask` sends a request to the coordinator, and `timeout` limits each Await.
  MaskMailbox(std::function<void(rank::MaskRequest)> ask, absl::Duration timeout)
      : ask_(std::move(ask)), timeout_(timeout) {}

  // Requests a step's masks, without waiting for them.
  void Ask(rank::MaskRequest request) const { ask_(std::move(request)); }
  // Stores the coordinator's answer, and wakes Await.
  void Deliver(rank::Masks masks);
  // Makes the current Await, and every later one, fail with ABORTED.
  void Close();

  // Waits for the answer to `request`, and checks that it has a mask over `vocab` tokens for each
  // position that was asked for.
  absl::StatusOr<rank::Masks> Await(const rank::MaskRequest& request, int vocab);

 private:
  const std::function<void(rank::MaskRequest)> ask_;
  const absl::Duration timeout_;
  absl::Mutex mutex_;
  std::optional<rank::Masks> masks_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_MASK_MAILBOX_H_
