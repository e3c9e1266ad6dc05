#include "coordinator/cluster/engine.h"

#include <utility>

#include "base/status.h"

namespace shardwell {

Engine::Engine(GroupOptions options, Events events)
    : events_(std::move(events)),
      group_(std::move(options), {.ready =
                                      [this] {
                                        ready_ = !stopping_;
                                        if (ready_) events_.ready(Describe());
                                      },
                                  .epoch_ended =
                                      [this](const absl::Status& why) {
                                        ready_ = false;
                                        if (!stopping_) events_.trouble(why);
                                        FailAll(absl::UnavailableError(why.message()));
                                      },
                                  .outputs = std::bind_front(&Engine::Dispatch, this)}) {}

void Engine::Submit(std::vector<SequenceSpec> sequences, Listener listener) {
  thread_.Post([this, sequences = std::move(sequences),
                listener = std::make_shared<Listener>(std::move(listener))]() mutable {
    if (const absl::Status status = Admit(std::move(sequences), listener); !status.ok()) {
      (*listener)(status);
    }
    group_.Pump();
  });
}

absl::Status Engine::Admit(std::vector<SequenceSpec> sequences,
                           const std::shared_ptr<Listener>& listener) {
  if (!ready_) {
    return absl::UnavailableError(stopping_ ? "the server is shutting down"
                                            : "the model is not ready: its ranks are loading or "
                                              "missing (see `shardwell status`)");
  }
  if (listeners_.size() + sequences.size() > kMaxOpenSequences) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server has ", listeners_.size(), " sequences open; try again later"));
  }
  // A request's sequences are all the same size, so only the first can be refused.
  for (SequenceSpec& sequence : sequences) {
    const SequenceId id = sequence.id;
    RETURN_IF_ERROR(group_.scheduler()->Add(std::move(sequence)));
    listeners_[id] = listener;
  }
  return absl::OkStatus();
}

void Engine::Cancel(SequenceId id) {
  thread_.Post([this, id] {
    if (listeners_.erase(id) == 0) return;
    group_.scheduler()->Cancel(id);
    group_.Pump();
  });
}

void Engine::Dispatch(std::vector<SequenceOutput> outputs) {
  for (SequenceOutput& output : outputs) {
    const std::shared_ptr<Listener> listener = listeners_.at(output.id);
    if (output.finish != Finish::kNone) listeners_.erase(output.id);
    (*listener)(std::move(output));
  }
}

void Engine::FailAll(const absl::Status& why) {
  for (const auto& [id, listener] : std::exchange(listeners_, {})) {
    if (Scheduler* scheduler = group_.scheduler()) scheduler->Cancel(id);
    (*listener)(why);
  }
}

void Engine::Attach(Member member) {
  thread_.Post([this, member = std::move(member)] {
    Attached& worker = workers_[member.id] = {member};
    if (member.registration.protocol() != rank::PROTOCOL_VERSION) {
      Dismiss(worker, Invalid("the coordinator is another release of shardwell; run the same one"));
    }
    SeatSpares();
    AdvanceStop();
  });
}

void Engine::Deliver(std::string worker_id, rank::WorkerMessage message) {
  thread_.Post([this, id = std::move(worker_id), message = std::move(message)]() mutable {
    Attached& worker = workers_.at(id);
    if (!worker.rank || worker.dismissed) return;
    if (const absl::Status status = group_.OnMessage(*worker.rank, std::move(message));
        !status.ok()) {
      Dismiss(worker, status);
      Unseat(worker, status);
    }
    AdvanceStop();
  });
}

void Engine::Detach(std::string worker_id) {
  thread_.Post([this, id = std::move(worker_id)] {
    auto node = workers_.extract(id);
    Unseat(node.mapped(), absl::UnavailableError("its worker is gone"));
    AdvanceStop();
  });
}

void Engine::Unseat(Attached& worker, const absl::Status& why) {
  if (!worker.rank) return;
  const int rank = *std::exchange(worker.rank, std::nullopt);
  const rank::Register& who = worker.member.registration;
  const absl::Status named =
      Annotate(why, absl::StrCat("rank ", rank, " (pid ", who.pid(), " on ", who.host(), ")"));
  if (!group_.Vacate(rank, named) && !stopping_) events_.trouble(named);
  SeatSpares();
}

void Engine::Dismiss(Attached& worker, const absl::Status& why) {
  if (std::exchange(worker.dismissed, true)) return;
  rank::CoordinatorMessage message;
  message.mutable_shutdown()->set_error(why.message());
  worker.member.send(message);
}

void Engine::SeatSpares() {
  for (auto& [id, worker] : workers_) {
    if (!worker.rank && !worker.dismissed && !stopping_) worker.rank = group_.Seat(worker.member);
  }
}

void Engine::GetStatus(std::function<void(v1::ServerStatus)> done) {
  thread_.Post([this, done = std::move(done)] { done(Describe()); });
}

v1::ServerStatus Engine::Describe() const {
  v1::ServerStatus status;
  status.set_ready(ready_);
  group_.Describe(status);
  for (const auto& [id, worker] : workers_) {
    if (!worker.rank && !worker.dismissed) *status.add_spares() = worker.member.Describe("spare");
  }
  return status;
}

bool Engine::Stop(absl::Time deadline) {
  thread_.Post([this] {
    stopping_ = true;
    ready_ = false;
    FailAll(absl::UnavailableError("the server is shutting down"));
    group_.Pump();
    AdvanceStop();
  });
  return stopped_.WaitForNotificationWithDeadline(deadline);
}

// The workers go only once every queued save has reached them.
void Engine::AdvanceStop() {
  if (!stopping_ || (group_.scheduler() != nullptr && !group_.scheduler()->idle())) return;
  for (auto& [id, worker] : workers_) Dismiss(worker, absl::OkStatus());
  if (workers_.empty() && !stopped_.HasBeenNotified()) stopped_.Notify();
}

}  // namespace shardwell
