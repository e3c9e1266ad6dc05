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

// Where the steps of one epoch get their token masks. It holds one step's at most, since the
// coordinator makes the next only when every rank has finished this one. Thread-safe.
class MaskMailbox {
 public:
  MaskMailbox(std::function<void(rank::MaskRequest)> ask, absl::Duration timeout)
      : ask_(std::move(ask)), timeout_(timeout) {}

  void Ask(rank::MaskRequest request) const { ask_(std::move(request)); }
  void Deliver(rank::Masks masks);
  // Fails every Await, now and later.
  void Close();

  // The answer to `request`, checked against it.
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
