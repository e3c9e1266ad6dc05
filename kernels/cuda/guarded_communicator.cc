#include "kernels/cuda/guarded_communicator.h"

#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"

namespace shardwell::cuda {
namespace {

constexpr absl::Duration kGuardPeriod = absl::Milliseconds(50);
constexpr absl::Duration kMaxAbortWait = absl::Seconds(30);

}  // namespace

absl::Status NcclFailure(std::string_view what) {
  return absl::UnavailableError(
      absl::StrCat(what,
                   "; check that every rank is running, has a GPU of its own and can reach the "
                   "others, and that /dev/shm has 1 GiB. "
                   "`shardwell doctor` tests NCCL, and NCCL_DEBUG=WARN makes it say more"));
}

struct GuardedCommunicator::State : Watch {
  // Runs `call` unless the communicator has failed, and takes its error as that failure.
  absl::Status Use(absl::FunctionRef<absl::Status(Communicator&)> call) {
    const absl::MutexLock lock(calls);
    RETURN_IF_ERROR(failure());
    if (const absl::Status status = call(*communicator); !status.ok())
      Fail(NcclFailure(status.message()));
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
    state.Use([](Communicator& nccl) { return nccl.Settled().status(); }).IgnoreError();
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
  const absl::Time deadline = absl::Now() + kMaxAbortWait;
  const bool aborted = state_->aborted.WaitForNotificationWithDeadline(deadline);
  aborted ? guard_.join() : guard_.detach();
  queue_.set_watch(nullptr);
  if (!aborted || !queue_.Await(deadline).ok()) {
    queue_.Note(absl::InternalError("NCCL could not be aborted; restart this worker"));
  }
}

void GuardedCommunicator::Abort() {
  state_->Fail(absl::AbortedError("the collective was aborted"));
}

absl::Status GuardedCommunicator::Settle() {
  return Poll(absl::Milliseconds(2), [this]() -> absl::StatusOr<bool> {
    absl::StatusOr<bool> settled;
    RETURN_IF_ERROR(
        state_->Use([&](Communicator& nccl) { return (settled = nccl.Settled()).status(); }));
    return settled;
  });
}

absl::Status GuardedCommunicator::Run(const CollectiveCall& call) {
  Stream& stream = queue_.stream();
  RETURN_IF_ERROR(Settle());
  RETURN_IF_ERROR(state_->Use([&](Communicator& nccl) { return nccl.Start(call, stream); }));
  return Settle();
}

}  // namespace shardwell::cuda
