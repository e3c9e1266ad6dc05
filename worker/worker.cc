#include "worker/worker.h"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "base/host.h"
#include "base/status.h"
#include "kernels/cpu/host_collective.h"

namespace shardwell {

Worker::Worker(WorkerOptions options, Rank::Send send)
    : options_(std::move(options)), send_(std::move(send)) {}

rank::WorkerMessage Worker::Registration() const {
  rank::WorkerMessage message;
  rank::Register& registration = *message.mutable_registration();
  registration.set_protocol(rank::PROTOCOL_VERSION);
  registration.set_host(HostName());
  registration.set_pid(getpid());
  if (!options_.no_shared_memory) registration.set_memory_domain(SharedMemoryDomain());
  return message;
}

void Worker::Handle(rank::CoordinatorMessage message) {
  if (message.has_assign()) {
    executor_.Post([this, assign = message.assign()] { ReportFailure(0, Load(assign)); });
  } else if (!loaded_) {
    return;
  } else if (message.has_unique_id_request()) {
    executor_.Post([this, epoch = message.unique_id_request().epoch()] {
      ReportFailure(epoch, SendUniqueId(epoch));
    });
  } else if (message.has_join()) {
    executor_.Post([this, join = message.join()] { ReportFailure(join.epoch(), Join(join)); });
  } else if (message.has_plan()) {
    executor_.Post([this, plan = std::move(*message.mutable_plan())] {
      ReportFailure(plan.epoch(), Step(plan));
    });
  } else if (message.has_restore()) {
    rank_->Restore(std::move(*message.mutable_restore()));
  } else if (message.has_prefetch()) {
    rank_->Prefetch(std::move(*message.mutable_prefetch()));
  } else if (message.has_abort()) {
    Abort(message.abort().epoch());
  }
}

absl::Status Worker::Load(const rank::Assign& assign) {
  if (loaded_) return absl::FailedPreconditionError("this worker has a rank already");
  place_ = {.rank = assign.rank(), .size = assign.size()};
  ASSIGN_OR_RETURN(rank_, Rank::Load(assign, options_.device, send_));
  rank::WorkerMessage message;
  *message.mutable_loaded() = rank_->description();
  if (!assign.address().empty() && rank_->accelerator() == nullptr) {
    const std::string& own = options_.advertise_address;
    ASSIGN_OR_RETURN(network_, PeerNetwork::Listen(own.empty() ? assign.address() : own));
    message.mutable_loaded()->set_peer_address(network_->address());
  }
  loaded_ = true;
  send_(std::move(message));
  return absl::OkStatus();
}

absl::Status Worker::SendUniqueId(uint64_t epoch) {
  if (rank_->accelerator() == nullptr) return Invalid("a CPU rank has no unique id");
  rank::WorkerMessage message;
  message.mutable_unique_id()->set_epoch(epoch);
  ASSIGN_OR_RETURN(*message.mutable_unique_id()->mutable_id(), rank_->accelerator()->NewUniqueId());
  send_(std::move(message));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Collective>> Worker::Connect(const rank::Join& join) {
  if (rank_->description().needs_unique_id()) {
    return rank_->accelerator()->Join({join.unique_id(), place_.rank, place_.size});
  }
  place_.group_id = join.group_id();
  std::unique_ptr<Exchange> exchange;
  if (!join.peer_addresses().empty()) {
    if (network_ == nullptr || join.peer_addresses_size() != place_.size) {
      return Invalid("the ranks share no memory; start them with `coordinator` and `worker`");
    }
    exchange =
        network_->Connect(place_, {join.peer_addresses().begin(), join.peer_addresses().end()});
  } else if (place_.size > 1) {
    ASSIGN_OR_RETURN(exchange, OpenSharedMemoryExchange(place_));
  }
  return MakeHostCollective(std::move(exchange));
}

absl::Status Worker::Join(const rank::Join& join) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Collective> collective, Connect(join));
  {
    const absl::MutexLock lock(mutex_);
    if (join.epoch() <= ended_epoch_) return absl::OkStatus();
    collective_ = collective;
  }
  RETURN_IF_ERROR(rank_->WarmUp(*collective));
  rank::WorkerMessage message;
  message.mutable_joined()->set_epoch(join.epoch());
  send_(std::move(message));
  return absl::OkStatus();
}

absl::Status Worker::Step(const rank::StepPlan& plan) {
  std::shared_ptr<Collective> collective;
  {
    const absl::MutexLock lock(mutex_);
    collective = collective_;
  }
  rank::WorkerMessage message;
  ASSIGN_OR_RETURN(*message.mutable_result(), rank_->Run(plan, collective.get()));
  if (place_.rank != 0) message.mutable_result()->clear_rows();
  send_(std::move(message));
  return absl::OkStatus();
}

void Worker::Abort(uint64_t epoch) {
  rank_->DropRestores();
  const absl::MutexLock lock(mutex_);
  ended_epoch_ = std::max(ended_epoch_, epoch);
  if (collective_ == nullptr) return;
  collective_->Abort();
  // It must end on the executor, after its graphs and before the next Join.
  executor_.Post([this, ended = std::exchange(collective_, nullptr)]() mutable {
    rank_->Leave();
    ended.reset();
  });
}

void Worker::ReportFailure(uint64_t epoch, const absl::Status& status) {
  if (status.ok() || absl::IsAborted(status)) return;
  // The plans already queued must not run on what the failed one left.
  if (epoch > 0) Abort(epoch);
  rank::WorkerMessage message;
  message.mutable_failure()->set_epoch(epoch);
  message.mutable_failure()->set_message(status.message());
  send_(std::move(message));
}

bool Worker::Finish(absl::Time deadline) {
  if (!loaded_) return true;
  Abort(std::numeric_limits<uint64_t>::max());
  executor_.Drain(deadline);
  return rank_->FlushSaves(deadline);
}

}  // namespace shardwell
