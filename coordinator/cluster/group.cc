#include "coordinator/cluster/group.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/host.h"
#include "base/status.h"

namespace shardwell {

v1::WorkerStatus Member::Describe(const char* state) const {
  v1::WorkerStatus status;
  status.set_worker_id(id);
  status.set_host(registration.host());
  status.set_pid(registration.pid());
  status.set_state(state);
  return status;
}

Group::Group(GroupOptions options, Events events)
    : options_(std::move(options)),
      events_(std::move(events)),
      seats_(options_.assignment.size()) {}

template <typename Predicate>
bool Group::AllRanks(Predicate predicate) const {
  return std::ranges::all_of(seats_, [&](const auto& seat) { return seat && predicate(*seat); });
}

std::optional<int> Group::Seat(const Member& member) {
  const auto vacant = std::ranges::find_if(seats_, [](const auto& seat) { return !seat; });
  if (vacant == seats_.end()) return std::nullopt;
  *vacant = Seated{.member = member};
  rank::CoordinatorMessage message;
  rank::Assign& assign = *message.mutable_assign() = options_.assignment;
  assign.set_rank(static_cast<int>(vacant - seats_.begin()));
  if (seats_.size() > 1 && !options_.single_host) assign.set_address(member.address);
  member.send(message);
  return assign.rank();
}

bool Group::Vacate(int rank, const absl::Status& why) {
  const bool ends_epoch = in_epoch_;
  seats_[rank].reset();
  EndEpoch(why);
  return ends_epoch;
}

absl::Status Group::OnMessage(int rank, rank::WorkerMessage message) {
  Seated& seat = seats_[rank].value();
  const auto is_current = [this](const auto& part) { return in_epoch_ && part.epoch() == epoch_; };
  if (message.has_loaded()) return OnLoaded(seat, message.loaded());
  if (message.has_store_status()) {
    seat.store = message.store_status();
  } else if (message.has_unique_id() && rank == 0 && !scheduler_ &&
             is_current(message.unique_id())) {
    SendJoin(message.unique_id().id());
  } else if (message.has_joined() && is_current(message.joined())) {
    OnJoined(seat);
  } else if (message.has_result() && scheduler_ && is_current(message.result())) {
    seat.results.push_back(std::move(*message.mutable_result()));
    CommitConfirmed();
  } else if (message.has_restored() && scheduler_ && is_current(message.restored())) {
    OnRestored(seat, message.restored());
  } else if (message.has_failure() &&
             (message.failure().epoch() == 0 || is_current(message.failure()))) {
    absl::Status why = absl::UnavailableError(message.failure().message());
    // A worker that cannot load or join would only fail again.
    if (scheduler_ == nullptr) return why;
    EndEpoch(Annotate(why, absl::StrCat("rank ", rank)));
    BeginEpochIfWhole();
  }
  return absl::OkStatus();
}

absl::Status Group::OnLoaded(Seated& seat, const rank::Loaded& loaded) {
  if (seat.loaded ||
      std::min({loaded.pages(), loaded.max_sequences(), loaded.max_batched_tokens()}) < 1) {
    return Invalid("it does not follow the rank protocol");
  }
  for (const auto& other : seats_) {
    if (other && other->loaded && other->loaded->numerics_id() != loaded.numerics_id()) {
      return Invalid("its device is ", loaded.device(), ", but the other ranks' is ",
                     other->loaded->device(), "; the ranks of a group must compute alike");
    }
  }
  seat.loaded = loaded;
  BeginEpochIfWhole();
  return absl::OkStatus();
}

void Group::BeginEpochIfWhole() {
  if (!AllRanks([](const Seated& seat) { return seat.loaded.has_value(); })) return;
  in_epoch_ = true;
  ++epoch_;
  if (!seats_[0]->loaded->needs_unique_id()) return SendJoin("");
  rank::CoordinatorMessage message;
  message.mutable_unique_id_request()->set_epoch(epoch_);
  seats_[0]->member.send(message);
}

void Group::SendJoin(const std::string& unique_id) {
  rank::CoordinatorMessage message;
  rank::Join& join = *message.mutable_join();
  join.set_epoch(epoch_);
  join.set_unique_id(unique_id);
  join.set_group_id(RandomId());
  const std::string& domain = seats_[0]->member.registration.memory_domain();
  const bool share_memory = AllRanks([&](const Seated& seat) {
    return !domain.empty() && seat.member.registration.memory_domain() == domain;
  });
  if (!share_memory && seats_.size() > 1 && unique_id.empty()) {
    for (const auto& seat : seats_) join.add_peer_addresses(seat->loaded->peer_address());
  }
  Broadcast(message);
}

void Group::OnJoined(Seated& seat) {
  seat.joined = true;
  if (scheduler_ || !AllRanks([](const Seated& other) { return other.joined; })) return;
  int pages = std::numeric_limits<int>::max();
  int window_pages = pages;
  for (const auto& other : seats_) {
    pages = std::min(pages, other->loaded->pages());
    window_pages = std::min(window_pages, other->loaded->window_pages());
  }
  const rank::Assign& assign = options_.assignment;
  // The ranks compute alike, so they chose the same limits.
  const rank::Loaded& first = *seats_[0]->loaded;
  scheduler_ =
      std::make_unique<Scheduler>(SchedulerOptions{.epoch = epoch_,
                                                   .pages = pages,
                                                   .max_model_len = assign.max_model_len(),
                                                   .max_sequences = first.max_sequences(),
                                                   .max_batched_tokens = first.max_batched_tokens(),
                                                   .max_drafts = assign.speculation().max_drafts(),
                                                   .use_store = first.saves_blocks(),
                                                   .window = first.window(),
                                                   .window_pages = window_pages});
  events_.ready();
}

void Group::OnRestored(Seated& seat, const rank::Restored& restored) {
  const uint64_t id = restored.id();
  seat.restored[id] = restored;
  if (!AllRanks([id](const Seated& other) { return other.restored.contains(id); })) return;
  rank::Restored least = restored;
  for (auto& other : seats_) {
    const rank::Restored own = std::move(other->restored.extract(id).mapped());
    least.set_blocks(std::min(least.blocks(), own.blocks()));
    least.set_exact_blocks(std::min(least.exact_blocks(), own.exact_blocks()));
    least.set_host_blocks(std::min(least.host_blocks(), own.host_blocks()));
  }
  scheduler_->CommitRestore(least);
  Pump();
}

void Group::CommitConfirmed() {
  if (!AllRanks([](const Seated& seat) { return !seat.results.empty(); })) return;
  auto outputs = scheduler_->Commit(std::move(seats_[0]->results.front()));
  for (auto& seat : seats_) seat->results.pop_front();
  if (!outputs.ok()) {
    EndEpoch(outputs.status());
    BeginEpochIfWhole();
    return;
  }
  // The ranks get their next step before any time goes to text.
  Pump();
  events_.outputs(*std::move(outputs));
}

void Group::Pump() {
  for (bool more = scheduler_ != nullptr; more;) {
    Scheduler::Work work = scheduler_->Schedule();
    rank::CoordinatorMessage message;
    for (rank::Restore& restore : work.restores) {
      *message.mutable_restore() = std::move(restore);
      Broadcast(message);
    }
    more = work.step.has_value();
    if (more) {
      *message.mutable_plan() = *std::move(work.step);
      Broadcast(message);
    }
    for (rank::Restore& prefetch : work.prefetches) {
      *message.mutable_prefetch() = std::move(prefetch);
      Broadcast(message);
    }
  }
}

void Group::EndEpoch(const absl::Status& why) {
  if (!std::exchange(in_epoch_, false)) return;
  scheduler_.reset();
  for (auto& seat : seats_) {
    if (seat) *seat = {.member = seat->member, .loaded = seat->loaded, .store = seat->store};
  }
  rank::CoordinatorMessage message;
  message.mutable_abort()->set_epoch(epoch_);
  Broadcast(message);
  events_.epoch_ended(why);
}

void Group::Broadcast(const rank::CoordinatorMessage& message) const {
  for (const auto& seat : seats_) {
    if (seat) seat->member.send(message);
  }
}

}  // namespace shardwell
