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

// A working coordinator has two steps in flight and a few other messages, so it stays far below
// this.
constexpr int kMaxQueuedTasks = 1024;
constexpr int64_t kMaxStepTimeoutMs = int64_t{7} * 24 * 3600 * 1000;  // One week.

void ReportFailure(const Rank::Send& send, rank::Failure::Kind kind, const absl::Status& status,
                   uint64_t epoch = 0, uint64_t ticket = 0) {
  rank::WorkerMessage message;
  message.mutable_failure()->set_kind(kind);
  message.mutable_failure()->set_epoch(epoch);
  message.mutable_failure()->set_ticket(ticket);
  message.mutable_failure()->set_message(status.message());
  send(std::move(message));
}

void ReportAdapter(const Rank::Send& send, const rank::LoadAdapter& order,
                   const absl::Status& status) {
  rank::WorkerMessage message;
  message.mutable_adapter_loaded()->set_epoch(order.epoch());
  message.mutable_adapter_loaded()->set_slot(order.slot());
  message.mutable_adapter_loaded()->set_error(status.message());
  send(std::move(message));
}

}  // namespace

Worker::Worker(WorkerOptions options)
    : options_(std::move(options)),
      rendezvous_(options_.advertise_address, options_.trust),
      block_network_(options_.advertise_address, options_.trust),
      loader_(options_.device, block_network_, std::bind_front(&Worker::Relay, this)) {}

void Worker::Connect(Rank::Send send) {
  rank::WorkerMessage message;
  rank::Register& registration = *message.mutable_registration();
  registration.set_protocol(rank::PROTOCOL_VERSION);
  registration.set_host(absl::CHexEscape(HostName()));
  registration.set_pid(getpid());
  registration.set_build(BuildId());
  registration.set_placement_group(absl::CHexEscape(options_.placement_group));
  if (!options_.no_shared_memory) registration.set_memory_domain(SharedMemoryDomain());
  send(std::move(message));
  const absl::MutexLock lock(relay_mutex_);
  send_ = std::move(send);
}

void Worker::Relay(rank::WorkerMessage message) {
  const absl::MutexLock lock(relay_mutex_);
  if (message.has_store_status()) store_status_ = message;
  send_(std::move(message));
}

absl::Status Worker::Handle(rank::CoordinatorMessage message) {
  if (queued_tasks_ > kMaxQueuedTasks)
    return absl::ResourceExhaustedError("it sends more than can be done");
  if (!HandleSetup(message)) HandleInEpoch(std::move(message));
  return absl::OkStatus();
}

bool Worker::HandleSetup(const rank::CoordinatorMessage& message) {
  if (message.has_welcome()) {
    EndEpoch();
    step_timeout_ms_ =
        std::clamp<int64_t>(message.welcome().step_timeout_ms(), 1, kMaxStepTimeoutMs);
    PostSetupTask(std::bind_front(&Worker::Prepare, this, message.welcome(), send_));
  } else if (message.has_seat()) {
    EndEpoch();
    const auto load = [this, seat = message.seat(), send = send_, number = ++seat_changes_] {
      return number == seat_changes_ ? Load(seat, send) : absl::OkStatus();
    };
    PostSetupTask(load, message.seat().ticket());
  } else if (message.has_unload()) {
    EndEpoch();
    PostSetupTask(
        [this, ticket = message.unload().ticket(), send = send_, number = ++seat_changes_] {
          if (number != seat_changes_) return absl::OkStatus();
          loader_.Unload();
          rank::WorkerMessage answer;
          answer.mutable_unloaded()->set_ticket(ticket);
          if (ticket != 0) send(std::move(answer));
          return absl::OkStatus();
        });
  } else if (message.has_check_weights()) {
    PostSetupTask(
        std::bind_front(&RankLoader::CheckWeights, &loader_, message.check_weights(), send_));
  } else if (message.has_use_weights()) {
    EndEpoch();
    PostSetupTask(std::bind_front(&Worker::UseWeights, this, message.use_weights().check(), send_));
  } else {
    return false;
  }
  return true;
}

void Worker::HandleInEpoch(rank::CoordinatorMessage message) {
  if (message.has_unique_id_request()) {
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
  } else if (message.has_load_adapter()) {
    ExpectAdapter(message.load_adapter());
  } else if (message.has_adapter_chunk()) {
    if (epoch_ != nullptr && epoch_->number == message.adapter_chunk().epoch()) {
      FailEpoch(*epoch_, AddAdapterChunk(message.adapter_chunk()));
    }
  } else if (message.has_heartbeat()) {
    DropExpiredBlocks();
  } else if (message.has_abort()) {
    EndEpoch();
    Post([send = send_, number = message.abort().epoch()] {
      rank::WorkerMessage answer;
      answer.mutable_left()->set_epoch(number);
      send(std::move(answer));
    });
  }
}

void Worker::Post(absl::AnyInvocable<void()> task) {
  ++queued_tasks_;
  executor_.Post([this, task = std::move(task)]() mutable {
    task();
    --queued_tasks_;
  });
}

void Worker::PostSetupTask(absl::AnyInvocable<absl::Status()> task, uint64_t ticket) {
  Post([this, task = std::move(task), ticket, send = send_]() mutable {
    if (!broken_.ok()) return ReportFailure(send, rank::Failure::BROKEN, broken_);
    has_rank_ = false;
    const absl::Status status = task();
    has_rank_ = loader_.rank() != nullptr;
    if (absl::IsAborted(status)) broken_ = status;
    if (status.ok()) return;
    ReportFailure(send, broken_.ok() ? rank::Failure::UNFIT : rank::Failure::BROKEN, status,
                  /*epoch=*/0, ticket);
  });
}

void Worker::PostInEpoch(uint64_t number, absl::AnyInvocable<absl::Status(Epoch&)> task) {
  if (epoch_ == nullptr || epoch_->number != number) BeginEpoch(number);
  Post([this, epoch = epoch_, task = std::move(task)]() mutable {
    FailEpoch(*epoch, task(*epoch));
  });
}

// Unpinning a GPU's host tier can take a second, so this waits until the worker has no steps to
// run.
void Worker::DropExpiredBlocks() {
  if (queued_tasks_ == 0 && block_network_.RetiredHaveExpired()) {
    Post([this] { block_network_.DropRetired(); });
  }
}

void Worker::BeginEpoch(uint64_t number) {
  EndEpoch();
  const auto request_masks = [this, send = send_](rank::MaskRequest request) {
    // Rank 0 asks for the masks of the whole group.
    if (loader_.rank()->index() != 0) return;
    rank::WorkerMessage message;
    *message.mutable_mask_request() = std::move(request);
    send(std::move(message));
  };
  epoch_ = std::make_shared<Epoch>(number, send_,
                                   std::make_unique<MaskMailbox>(request_masks, wait_timeout()));
}

void Worker::Restore(rank::Restore restore, bool prefetch) {
  if (epoch_ == nullptr) return;
  Rank* rank = nullptr;
  {
    const absl::MutexLock lock(mutex_);
    rank = epoch_->rank;
  }
  if (rank == nullptr) return FailEpoch(*epoch_, UnfitForEpoch());
  // The rank stays valid without the lock: it is unloaded only after this thread has ended the
  // epoch.
  const absl::Status status = rank->Restore(std::move(restore), prefetch);
  FailEpoch(*epoch_, status);
}

// Only the executor knows whether the rank has the adapter already, so it asks for the first chunk.
void Worker::ExpectAdapter(const rank::LoadAdapter& order) {
  if (epoch_ == nullptr || epoch_->number != order.epoch()) return;
  FailEpoch(*epoch_, epoch_->adapters.Expect(order));
  PostInEpoch(order.epoch(), std::bind_front(&Worker::RequestAdapter, this, order));
}

absl::Status Worker::AddAdapterChunk(const rank::AdapterChunk& chunk) {
  ASSIGN_OR_RETURN(auto next, epoch_->adapters.Add(chunk));
  if (auto* adapter = std::get_if<AdapterReceiver::Received>(&next)) {
    PostInEpoch(chunk.epoch(), std::bind_front(&Worker::LoadAdapter, this, std::move(*adapter)));
    return absl::OkStatus();
  }
  rank::WorkerMessage message;
  *message.mutable_adapter_request() = std::get<rank::AdapterRequest>(next);
  epoch_->send(std::move(message));
  return absl::OkStatus();
}

// Marking the epoch as ended keeps the queued plans from running on the state that a failure left.
void Worker::FailEpoch(Epoch& epoch, const absl::Status& why) {
  if (why.ok()) return;
  const absl::MutexLock lock(mutex_);
  if (epoch.ended) return;
  epoch.ended = true;
  if (epoch.collective != nullptr) epoch.collective->Abort();
  epoch.masks->Close();
  const bool waited = absl::IsDeadlineExceeded(why) || absl::IsUnavailable(why);
  ReportFailure(epoch.send, waited ? rank::Failure::WAITED : rank::Failure::OWN, why, epoch.number);
}

void Worker::EndEpoch() {
  if (epoch_ == nullptr) return;
  const absl::MutexLock lock(mutex_);
  epoch_->ended = true;
  if (epoch_->collective != nullptr) epoch_->collective->Abort();
  epoch_->masks->Close();
  ++epochs_to_leave_;
  Post([this, epoch = std::exchange(epoch_, nullptr)] { Leave(*epoch); });
}

bool Worker::Disconnect() {
  EndEpoch();
  const auto has_left = [this]()
                            ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return epochs_to_leave_ == 0; };
  const absl::MutexLock lock(mutex_);
  return mutex_.AwaitWithTimeout(absl::Condition(&has_left), wait_timeout());
}

bool Worker::FlushSaves(absl::Time deadline) {
  // The executor may be in a long download or load, and then there is nothing to flush.
  if (!has_rank_) return true;
  const auto flushed = std::make_shared<absl::Notification>();
  Post([this, flushed, deadline] {
    if (loader_.rank() == nullptr || loader_.rank()->FlushSaves(deadline)) flushed->Notify();
  });
  return flushed->WaitForNotificationWithDeadline(deadline);
}

absl::Status Worker::Prepare(const rank::Welcome& welcome, const Rank::Send& send) {
  rank::WorkerMessage message;
  ASSIGN_OR_RETURN(*message.mutable_prepared(), loader_.Prepare(welcome.assign()));
  RETURN_IF_ERROR(rendezvous_.Prepare(welcome, message.prepared().accelerated()));
  send(std::move(message));
  block_network_.Prepare(welcome);
  StartFingerprinting(/*check=*/0, send);
  return absl::OkStatus();
}

absl::Status Worker::UseWeights(uint64_t check, const Rank::Send& send) {
  RETURN_IF_ERROR(loader_.UseWeights(check));
  StartFingerprinting(check, send);
  return absl::OkStatus();
}

void Worker::StartFingerprinting(uint64_t check, const Rank::Send& send) {
  loader_.StartFingerprinting([this, check, send](const absl::StatusOr<std::string>& weights) {
    if (weights.ok()) {
      rank::WorkerMessage answer;
      answer.mutable_fingerprint()->set_weights(*weights);
      answer.mutable_fingerprint()->set_check(check);
      send(std::move(answer));
    } else if (has_rank_ || check != 0) {
      LOG(WARNING) << "the weights have no fingerprint: " << weights.status().message();
    } else {
      ReportFailure(send, rank::Failure::UNFIT, weights.status());
    }
  });
}

absl::Status Worker::Load(const rank::Seat& seat, const Rank::Send& send) {
  const absl::Status status = loader_.Load(seat);
  if (absl::IsResourceExhausted(status) && loader_.rank() == nullptr) {
    // Only the coordinator knows whether there is another size that this worker could serve.
    ReportFailure(send, rank::Failure::OUT_OF_MEMORY, status, /*epoch=*/0, seat.ticket());
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(status);
  rank::WorkerMessage message;
  rank::Loaded& loaded = *message.mutable_loaded();
  loaded = loader_.rank()->description();
  loaded.set_ticket(seat.ticket());
  loaded.set_peer_address(rendezvous_.address());
  const absl::MutexLock lock(relay_mutex_);
  if (store_status_) send(*store_status_);
  send(std::move(message));
  return absl::OkStatus();
}

// A failure marks the worker as broken, so that it restarts once it has left the epoch.
absl::Status Worker::PrepareNccl(bool one_host) {
  broken_.Update(rendezvous_.PrepareNccl(one_host));
  return broken_;
}

absl::Status Worker::SendUniqueId(bool one_host, const Epoch& epoch) {
  Rank* rank = loader_.rank();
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
  Rank* rank = loader_.rank();
  {
    const absl::MutexLock lock(mutex_);
    if (rank == nullptr || epoch.ended || epoch.collective != nullptr) return UnfitForEpoch();
  }
  if (rank->description().needs_unique_id()) RETURN_IF_ERROR(PrepareNccl(join.one_host()));
  ASSIGN_OR_RETURN(const std::shared_ptr<Collective> collective,
                   rendezvous_.Join(join, *rank, wait_timeout()));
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
  // The other ranks send only the digest of their tokens.
  if (rank->index() != 0) message.mutable_result()->clear_rows();
  epoch.send(std::move(message));
  return absl::OkStatus();
}

// Returns the rank, if it has joined an epoch that has not ended.
absl::StatusOr<Rank*> Worker::JoinedRank(Epoch& epoch) {
  const absl::MutexLock lock(mutex_);
  if (epoch.rank == nullptr || epoch.ended) return UnfitForEpoch();
  return epoch.rank;
}

absl::Status Worker::RequestAdapter(const rank::LoadAdapter& order, Epoch& epoch) {
  ASSIGN_OR_RETURN(const Rank* rank, JoinedRank(epoch));
  if (rank->HoldsAdapter(order)) {
    ReportAdapter(epoch.send, order, absl::OkStatus());
    return absl::OkStatus();
  }
  rank::WorkerMessage message;
  *message.mutable_adapter_request() = RequestChunk(order, /*offset=*/0);
  epoch.send(std::move(message));
  return absl::OkStatus();
}

// An adapter that the rank cannot use fails only the requests that need it, and not the epoch.
absl::Status Worker::LoadAdapter(const AdapterReceiver::Received& adapter, Epoch& epoch) {
  ASSIGN_OR_RETURN(Rank* const rank, JoinedRank(epoch));
  ReportAdapter(epoch.send, adapter.order, rank->LoadAdapter(adapter.order, adapter.bytes));
  return absl::OkStatus();
}

// The collective must be destroyed on this thread, after the graphs that use it and before the next
// collective is made.
void Worker::Leave(Epoch& epoch) {
  Rank* rank = loader_.rank();
  if (rank != nullptr) rank->Leave();
  std::shared_ptr<Collective> collective;
  {
    const absl::MutexLock lock(mutex_);
    collective = std::move(epoch.collective);
  }
  collective.reset();
  if (rank != nullptr) broken_.Update(Annotate(rank->backend().Await(), "its device is broken"));
  if (!broken_.ok()) ReportFailure(epoch.send, rank::Failure::BROKEN, broken_);
  const absl::MutexLock lock(mutex_);
  --epochs_to_leave_;
}

}  // namespace shardwell
