#include "worker/worker.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/escaping.h"
#include "absl/synchronization/notification.h"
#include "base/host.h"
#include "base/status.h"
#include "worker/protocol_checks.h"

namespace shardwell {
namespace {

// A coordinator has two steps in flight, and a few other messages.
constexpr int kMaxQueued = 1024;
constexpr int64_t kMaxStepTimeoutMs = int64_t{7} * 24 * 3600 * 1000;

void Report(const Rank::Send& send, rank::Failure::Kind kind, const absl::Status& status,
            uint64_t epoch = 0) {
  rank::WorkerMessage message;
  message.mutable_failure()->set_kind(kind);
  message.mutable_failure()->set_epoch(epoch);
  message.mutable_failure()->set_message(status.message());
  send(std::move(message));
}

}  // namespace

Worker::Worker(WorkerOptions options)
    : options_(std::move(options)),
      rendezvous_(options_.advertise_address, options_.trust),
      standby_(options_.device, std::bind_front(&Worker::Relay, this)) {}

void Worker::Connect(Rank::Send send) {
  rank::WorkerMessage message;
  rank::Register& registration = *message.mutable_registration();
  registration.set_protocol(rank::PROTOCOL_VERSION);
  registration.set_host(absl::CHexEscape(HostName()));
  registration.set_pid(getpid());
  registration.set_build(BuildId());
  if (!options_.no_shared_memory) registration.set_memory_domain(SharedMemoryDomain());
  send(std::move(message));
  const absl::MutexLock lock(relay_mutex_);
  send_ = std::move(send);
}

// A rank outlives streams, so its messages take whichever there is.
void Worker::Relay(rank::WorkerMessage message) {
  const absl::MutexLock lock(relay_mutex_);
  if (message.has_store_status()) store_status_ = message;
  send_(std::move(message));
}

absl::Status Worker::Handle(rank::CoordinatorMessage message) {
  if (queued_ > kMaxQueued) return absl::ResourceExhaustedError("it sends more than can be done");
  if (message.has_welcome()) {
    EndEpoch();
    step_timeout_ms_ =
        std::clamp<int64_t>(message.welcome().step_timeout_ms(), 1, kMaxStepTimeoutMs);
    PostOrQuit(
        [this, welcome = message.welcome(), send = send_] { return Prepare(welcome, send); });
  } else if (message.has_seat()) {
    EndEpoch();
    PostOrQuit([this, seat = message.seat(), send = send_] { return Load(seat, send); });
  } else if (message.has_unique_id_request()) {
    const rank::UniqueIdRequest& request = message.unique_id_request();
    PostInEpoch(request.epoch(), std::bind_front(&Worker::SendUniqueId, this, request.one_host()));
  } else if (message.has_join()) {
    PostInEpoch(message.join().epoch(), std::bind_front(&Worker::Join, this, message.join()));
  } else if (message.has_plan()) {
    const uint64_t number = message.plan().epoch();
    PostInEpoch(number, std::bind_front(&Worker::Step, this, std::move(*message.mutable_plan())));
  } else if (message.has_masks()) {
    if (epoch_ != nullptr && epoch_->number == message.masks().epoch()) {
      epoch_->masks->Deliver(std::move(*message.mutable_masks()));
    }
  } else if (message.has_restore()) {
    Restore(std::move(*message.mutable_restore()), /*prefetch=*/false);
  } else if (message.has_prefetch()) {
    Restore(std::move(*message.mutable_prefetch()), /*prefetch=*/true);
  } else if (message.has_abort()) {
    EndEpoch();
    Post([send = send_, number = message.abort().epoch()] {
      rank::WorkerMessage answer;
      answer.mutable_left()->set_epoch(number);
      send(std::move(answer));
    });
  }
  return absl::OkStatus();
}

void Worker::Post(absl::AnyInvocable<void()> task) {
  ++queued_;
  executor_.Post([this, task = std::move(task)]() mutable {
    task();
    --queued_;
  });
}

// If the task fails, the coordinator sends this worker away, or after ABORTED has it start again.
void Worker::PostOrQuit(absl::AnyInvocable<absl::Status()> task) {
  Post([this, task = std::move(task), send = send_]() mutable {
    if (!broken_.ok()) return Report(send, rank::Failure::BROKEN, broken_);
    has_slice_ = false;
    const absl::Status status = task();
    has_slice_ = standby_.rank() != nullptr;
    if (absl::IsAborted(status)) broken_ = status;
    if (!status.ok())
      Report(send, broken_.ok() ? rank::Failure::UNFIT : rank::Failure::BROKEN, status);
  });
}

// The first message of an epoch begins it.
void Worker::PostInEpoch(uint64_t number, absl::AnyInvocable<absl::Status(Epoch&)> task) {
  if (epoch_ == nullptr || epoch_->number != number) BeginEpoch(number);
  Post([this, epoch = epoch_, task = std::move(task)]() mutable {
    FailEpoch(*epoch, task(*epoch));
  });
}

void Worker::BeginEpoch(uint64_t number) {
  EndEpoch();
  const auto ask = [this, send = send_](rank::MaskRequest request) {
    if (standby_.rank()->index() != 0) return;
    rank::WorkerMessage message;
    *message.mutable_mask_request() = std::move(request);
    send(std::move(message));
  };
  epoch_ = std::make_shared<Epoch>(number, send_, std::make_unique<MaskMailbox>(ask, patience()));
}

void Worker::Restore(rank::Restore restore, bool prefetch) {
  if (epoch_ == nullptr) return;
  Rank* rank = nullptr;
  {
    const absl::MutexLock lock(mutex_);
    rank = epoch_->rank;
  }
  if (rank == nullptr) return FailEpoch(*epoch_, UnfitForEpoch());
  // It is unloaded only after this thread has ended the epoch.
  const absl::Status status = rank->Restore(std::move(restore), prefetch);
  FailEpoch(*epoch_, status);
}

// The plans that are queued must not run on what a failed one left.
void Worker::FailEpoch(Epoch& epoch, const absl::Status& why) {
  if (why.ok()) return;
  const absl::MutexLock lock(mutex_);
  if (std::exchange(epoch.ended, true)) return;
  if (epoch.collective != nullptr) epoch.collective->Abort();
  epoch.masks->Close();
  const bool waited = absl::IsDeadlineExceeded(why) || absl::IsUnavailable(why);
  Report(epoch.send, waited ? rank::Failure::WAITED : rank::Failure::OWN, why, epoch.number);
}

void Worker::EndEpoch() {
  if (epoch_ == nullptr) return;
  const absl::MutexLock lock(mutex_);
  epoch_->ended = true;
  if (epoch_->collective != nullptr) epoch_->collective->Abort();
  epoch_->masks->Close();
  ++leaving_;
  Post([this, epoch = std::exchange(epoch_, nullptr)] { Leave(*epoch); });
}

bool Worker::Disconnect() {
  EndEpoch();
  const auto has_left = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return leaving_ == 0; };
  const absl::MutexLock lock(mutex_);
  return mutex_.AwaitWithTimeout(absl::Condition(&has_left), patience());
}

bool Worker::FlushSaves(absl::Time deadline) {
  // A download or a load is not waited for.
  if (!has_slice_) return true;
  const auto flushed = std::make_shared<absl::Notification>();
  Post([this, flushed, deadline] {
    if (standby_.rank() == nullptr || standby_.rank()->FlushSaves(deadline)) flushed->Notify();
  });
  return flushed->WaitForNotificationWithDeadline(deadline);
}

absl::Status Worker::Prepare(const rank::Welcome& welcome, const Rank::Send& send) {
  rank::WorkerMessage message;
  ASSIGN_OR_RETURN(*message.mutable_prepared(), standby_.Prepare(welcome.assign()));
  RETURN_IF_ERROR(rendezvous_.Prepare(welcome, message.prepared().accelerated()));
  send(std::move(message));
  standby_.Fingerprint([this, send](const absl::StatusOr<std::string>& weights) {
    if (weights.ok()) {
      rank::WorkerMessage answer;
      answer.mutable_fingerprint()->set_weights(*weights);
      send(std::move(answer));
    } else if (has_slice_) {
      LOG(WARNING) << "the weights have no fingerprint: " << weights.status().message();
    } else {
      Report(send, rank::Failure::UNFIT, weights.status());
    }
  });
  return absl::OkStatus();
}

absl::Status Worker::Load(const rank::Seat& seat, const Rank::Send& send) {
  RETURN_IF_ERROR(standby_.Load(seat));
  rank::WorkerMessage message;
  rank::Loaded& loaded = *message.mutable_loaded() = standby_.rank()->description();
  loaded.set_ticket(seat.ticket());
  loaded.set_peer_address(rendezvous_.address());
  const absl::MutexLock lock(relay_mutex_);
  if (store_status_) send(*store_status_);
  send(std::move(message));
  return absl::OkStatus();
}

// After a failure, leaving the epoch has this worker start again.
absl::Status Worker::PrepareNccl(bool one_host) {
  broken_.Update(rendezvous_.PrepareNccl(one_host));
  return broken_;
}

absl::Status Worker::SendUniqueId(bool one_host, const Epoch& epoch) {
  Rank* rank = standby_.rank();
  if (rank == nullptr || !rank->description().needs_unique_id()) return UnfitForEpoch();
  RETURN_IF_ERROR(PrepareNccl(one_host));
  rank::WorkerMessage message;
  message.mutable_unique_id()->set_epoch(epoch.number);
  ASSIGN_OR_RETURN(*message.mutable_unique_id()->mutable_id(),
                   rank->backend().accelerator().NewUniqueId());
  epoch.send(std::move(message));
  return absl::OkStatus();
}

absl::Status Worker::Join(const rank::Join& join, Epoch& epoch) {
  Rank* rank = standby_.rank();
  {
    const absl::MutexLock lock(mutex_);
    if (rank == nullptr || epoch.ended || epoch.collective != nullptr) return UnfitForEpoch();
  }
  if (rank->description().needs_unique_id()) RETURN_IF_ERROR(PrepareNccl(join.one_host()));
  ASSIGN_OR_RETURN(const std::shared_ptr<Collective> collective,
                   rendezvous_.Join(join, *rank, standby_.size(), patience()));
  {
    const absl::MutexLock lock(mutex_);
    epoch.collective = collective;
    if (epoch.ended) return absl::OkStatus();
  }
  RETURN_IF_ERROR(
      rank->WarmUp(*collective, {join.gemm_choices().begin(), join.gemm_choices().end()}));
  const absl::MutexLock lock(mutex_);
  epoch.rank = rank;
  rank::WorkerMessage message;
  message.mutable_joined()->set_epoch(epoch.number);
  epoch.send(std::move(message));
  return absl::OkStatus();
}

absl::Status Worker::Step(const rank::StepPlan& plan, Epoch& epoch) {
  Rank* rank = nullptr;
  Collective* collective = nullptr;
  {
    const absl::MutexLock lock(mutex_);
    rank = epoch.rank;
    if (!epoch.ended) collective = epoch.collective.get();
  }
  if (rank == nullptr) return UnfitForEpoch();
  rank::WorkerMessage message;
  ASSIGN_OR_RETURN(*message.mutable_result(), rank->Run(plan, collective, *epoch.masks));
  if (rank->index() != 0) message.mutable_result()->clear_rows();
  epoch.send(std::move(message));
  return absl::OkStatus();
}

// The collective must end on this thread, after its graphs and before the next one begins.
void Worker::Leave(Epoch& epoch) {
  Rank* rank = standby_.rank();
  if (rank != nullptr) rank->Leave();
  std::shared_ptr<Collective> collective;
  {
    const absl::MutexLock lock(mutex_);
    collective = std::move(epoch.collective);
  }
  collective.reset();
  if (rank != nullptr) broken_.Update(Annotate(rank->backend().Await(), "its device is broken"));
  if (!broken_.ok()) Report(epoch.send, rank::Failure::BROKEN, broken_);
  const absl::MutexLock lock(mutex_);
  --leaving_;
}

}  // namespace shardwell
