// The watchdog thread of a communicator, and the state that it shares with the backend's thread.
#include "kernels/cuda/collective/guarded_communicator.h"

#include <algorithm>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "base/nccl_advice.h"

namespace shardwell::cuda {
namespace {

constexpr absl::Duration kWatchdogPeriod = absl::Milliseconds(50);
// How long AwaitSettled polls before it starts to sleep between polls.
constexpr absl::Duration kSettleSpin = absl::Milliseconds(2);
// How long the destructor waits for NCCL's abort, and then again for the queue to become idle.
constexpr absl::Duration kMaxAbortWait = absl::Seconds(10);
// How long a captured call still waits for NCCL after a failure. NCCL adds the call to the graph on
// a thread of its own, and the capture must not end while that thread is at work.
constexpr absl::Duration kMaxCaptureWait = absl::Seconds(2);

}  // namespace

absl::Status NcclFailure(std::string_view what) {
  return absl::UnavailableError(absl::StrCat(what, "; ", kNcclAdvice));
}

struct GuardedCommunicator::State : Watch {
  // Records `status`, the result of an NCCL call, as the failure unless it is OK.
  void FailOnNcclError(const absl::Status& status) {
    if (!status.ok()) Fail(NcclFailure(status.message()));
  }

  // Waits until the communicator has settled, but for at most `grace` once there is a failure.
  // Returns the failure, if any. The caller holds `nccl_mutex`.
  absl::Status AwaitSettled(absl::Duration grace) {
    absl::Time limit = absl::InfiniteFuture();
    FailOnNcclError(Poll(kSettleSpin, [&]() -> absl::StatusOr<bool> {
      nccl_mutex.AssertHeld();
      if (!failure().ok()) limit = std::min(limit, absl::Now() + grace);
      return absl::Now() >= limit ? true : communicator->Settled();
    }));
    return failure();
  }

  // Keeps two calls into the communicator from overlapping.
  absl::Mutex nccl_mutex;
  std::unique_ptr<Communicator> communicator ABSL_GUARDED_BY(nccl_mutex);
  // The watchdog notifies this when NCCL's abort has returned.
  absl::Notification aborted;
};

GuardedCommunicator::GuardedCommunicator(Queue& queue, std::unique_ptr<Communicator> communicator,
                                         absl::Duration timeout)
    : queue_(queue), state_(std::make_shared<State>()) {
  const absl::MutexLock lock(state_->nccl_mutex);
  state_->communicator = std::move(communicator);
  watchdog_ = std::thread([state = state_, timeout] { RunWatchdog(*state, timeout); });
  queue_.set_watch(state_);
}

void GuardedCommunicator::RunWatchdog(State& state, absl::Duration timeout) {
  while (!state.AwaitFailure(kWatchdogPeriod)) {
    // A thread that holds the lock is either polling NCCL already or stuck, so do not wait for it.
    if (state.nccl_mutex.try_lock()) {
      state.FailOnNcclError(state.communicator->Settled().status());
      state.nccl_mutex.unlock();
    }
    const int64_t since = state.busy_since;
    if (since != 0 && absl::Now() - absl::FromUnixNanos(since) > timeout) {
      state.Fail(NcclFailure(
          absl::StrCat("the other ranks did not answer within ", absl::FormatDuration(timeout))));
    }
  }
  std::unique_ptr<Communicator> communicator;
  {
    const absl::MutexLock lock(state.nccl_mutex);
    communicator = std::move(state.communicator);
  }
  communicator->Abort();
  state.aborted.Notify();
}

GuardedCommunicator::~GuardedCommunicator() {
  Abort();
  if (state_->aborted.WaitForNotificationWithTimeout(kMaxAbortWait)) {
    watchdog_.join();
  } else {
    watchdog_.detach();
  }
  queue_.set_watch(nullptr);
  if (!queue_.Await(absl::Now() + kMaxAbortWait).ok()) {
    queue_.RecordError(absl::InternalError("NCCL could not be aborted; restart this worker"));
  }
}

void GuardedCommunicator::Abort() {
  state_->Fail(absl::AbortedError("the collective was aborted"));
}

absl::Status GuardedCommunicator::Run(const CollectiveCall& call) {
  return Call([&call](Communicator& nccl, Stream& stream) { return nccl.Start(call, stream); });
}

absl::Status GuardedCommunicator::Register(void* memory, size_t bytes) {
  RETURN_IF_ERROR(
      Call([=](Communicator& nccl, Stream& /*stream*/) { return nccl.Register(memory, bytes); }));
  return queue_.Await();
}

absl::Status GuardedCommunicator::Call(
    absl::FunctionRef<absl::Status(Communicator&, Stream&)> start) {
  // Asking for the stream also starts the watchdog's clock.
  Stream& stream = queue_.stream();
  // Stop here if the queue has failed. On a capture that has gone wrong, NCCL would fail the
  // communicator too.
  RETURN_IF_ERROR(queue_.status());
  const absl::MutexLock lock(state_->nccl_mutex);
  RETURN_IF_ERROR(state_->failure());
  RETURN_IF_ERROR(state_->AwaitSettled(absl::ZeroDuration()));
  state_->FailOnNcclError(start(*state_->communicator, stream));
  return state_->AwaitSettled(queue_.capturing() ? kMaxCaptureWait : absl::ZeroDuration());
}

}  // namespace shardwell::cuda
