#include "kernels/cuda/collective/guarded_communicator.h"

#include <algorithm>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "base/nccl_advice.h"

namespace shardwell::cuda {
namespace {

constexpr absl::Duration kGuardPeriod = absl::Milliseconds(50);
constexpr absl::Duration kMaxAbortWait = absl::Seconds(10);
// NCCL records a call on a thread of its own, and the capture must not end under that thread.
constexpr absl::Duration kMaxRecordingWait = absl::Seconds(2);

}  // namespace

absl::Status NcclFailure(std::string_view what) {
  return absl::UnavailableError(absl::StrCat(what, "; ", kNcclAdvice));
}

struct GuardedCommunicator::State : Watch {
  // Takes an error of NCCL's as the failure.
  void Check(const absl::Status& status) {
    if (!status.ok()) Fail(NcclFailure(status.message()));
  }

  // Waits for NCCL, but only for `grace` once there is a failure. Returns that failure.
  absl::Status Settle(absl::Duration grace) {
    absl::Time limit = absl::InfiniteFuture();
    Check(Poll(absl::Milliseconds(2), [&]() -> absl::StatusOr<bool> {
      calls.AssertHeld();
      if (!failure().ok()) limit = std::min(limit, absl::Now() + grace);
      return absl::Now() >= limit ? true : communicator->Settled();
    }));
    return failure();
  }

  absl::Mutex calls;
  std::unique_ptr<Communicator> communicator ABSL_GUARDED_BY(calls);
  absl::Notification aborted;
};

GuardedCommunicator::GuardedCommunicator(Queue& queue, std::unique_ptr<Communicator> communicator,
                                         absl::Duration timeout)
    : queue_(queue), state_(std::make_shared<State>()) {
  const absl::MutexLock lock(state_->calls);
  state_->communicator = std::move(communicator);
  guard_ = std::thread([state = state_, timeout] { Guard(*state, timeout); });
  queue_.set_watch(state_);
}

void GuardedCommunicator::Guard(State& state, absl::Duration timeout) {
  while (!state.AwaitFailure(kGuardPeriod)) {
    // Whoever holds the lock is asking NCCL already, or is stuck.
    if (state.calls.try_lock()) {
      state.Check(state.communicator->Settled().status());
      state.calls.unlock();
    }
    const int64_t since = state.busy_since;
    if (since != 0 && absl::Now() - absl::FromUnixNanos(since) > timeout) {
      state.Fail(NcclFailure(
          absl::StrCat("the other ranks did not answer within ", absl::FormatDuration(timeout))));
    }
  }
  std::unique_ptr<Communicator> communicator;
  {
    const absl::MutexLock lock(state.calls);
    communicator = std::move(state.communicator);
  }
  communicator->Abort();
  state.aborted.Notify();
}

GuardedCommunicator::~GuardedCommunicator() {
  Abort();
  state_->aborted.WaitForNotificationWithTimeout(kMaxAbortWait) ? guard_.join() : guard_.detach();
  queue_.set_watch(nullptr);
  if (!queue_.Await(absl::Now() + kMaxAbortWait).ok()) {
    queue_.Note(absl::InternalError("NCCL could not be aborted; restart this worker"));
  }
}

void GuardedCommunicator::Abort() {
  state_->Fail(absl::AbortedError("the collective was aborted"));
}

absl::Status GuardedCommunicator::Run(const CollectiveCall& call) {
  Stream& stream = queue_.stream();
  // On a capture that has gone wrong, NCCL would fail the communicator too.
  RETURN_IF_ERROR(queue_.status());
  const absl::MutexLock lock(state_->calls);
  RETURN_IF_ERROR(state_->failure());
  RETURN_IF_ERROR(state_->Settle(absl::ZeroDuration()));
  state_->Check(state_->communicator->Start(call, stream));
  return state_->Settle(queue_.capturing() ? kMaxRecordingWait : absl::ZeroDuration());
}

}  // namespace shardwell::cuda
