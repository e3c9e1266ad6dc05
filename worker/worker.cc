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
  } else if (message.has_join()) {
    executor_.Post([this, join = message.join()] { ReportFailure(join.epoch(), Join(join)); });
  } else if (message.has_plan()) {
    executor_.Post([this, plan = std::move(*message.mutable_plan())] {
      ReportFailure(plan.epoch(), Step(plan));
    });
  } else if (message.has_restore()) {
    rank_->Restore(std::move(*message.mutable_restore()));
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
  if (!assign.address().empty()) {
    const std::string& own = options_.advertise_address;
    ASSIGN_OR_RETURN(network_, PeerNetwork::Listen(own.empty() ? assign.address() : own));
    message.mutable_loaded()->set_peer_address(network_->address());
  }
  loaded_ = true;
  send_(std::move(message));
  return absl::OkStatus();
}

absl::Status Worker::Join(const rank::Join& join) {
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
  const std::shared_ptr<Collective> collective =
      MakeHostCollective(place_.rank, std::move(exchange));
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
  // Saves name confirmed pages, so they are good even if the epoch has ended.
  rank_->Save(plan);
  std::shared_ptr<Collective> collective;
  {
    const absl::MutexLock lock(mutex_);
    collective = collective_;
  }
  if (collective == nullptr) return absl::OkStatus();
  rank::WorkerMessage message;
  ASSIGN_OR_RETURN(*message.mutable_result(), rank_->Run(plan, *collective));
  if (place_.rank != 0) message.mutable_result()->clear_rows();
  send_(std::move(message));
  return absl::OkStatus();
}

void Worker::Abort(uint64_t epoch) {
  rank_->DropRestores();
  const absl::MutexLock lock(mutex_);
  ended_epoch_ = std::max(ended_epoch_, epoch);
  if (collective_ != nullptr) std::exchange(collective_, nullptr)->Abort();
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
