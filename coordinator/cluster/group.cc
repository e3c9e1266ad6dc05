#include "coordinator/cluster/group.h"

#include <algorithm>
#include <utility>

#include "base/host.h"
#include "base/limits.h"
#include "base/nccl_advice.h"
#include "base/status.h"

namespace shardwell {
namespace {

// After a fault. A rank stops at its next wait for the others, and aborting NCCL may take 20
// seconds.
constexpr absl::Duration kMostTimeToLeave = absl::Seconds(30);
constexpr absl::Duration kRetryWait = absl::Seconds(1);
constexpr int kScapegoatSuspicion = 2;

// The coordinator allocates by these.
bool IsWithinLimits(const rank::Loaded& loaded) {
  const auto within = [](int value, int low, int high) { return value >= low && value <= high; };
  return within(loaded.pages(), 1, kMaxPoolPages) &&
         within(loaded.max_sequences(), 1, kMaxBatchSequences) &&
         within(loaded.max_batched_tokens(), 1, kMaxBatchTokens) &&
         within(loaded.window(), 0, kMaxContextTokens + 1) &&
         within(loaded.window_pages(), loaded.window() > 0 ? 1 : 0, loaded.pages());
}

}  // namespace

Group::Group(int index, const ClusterOptions& options, const Clock& clock, Events events)
    : index_(index),
      options_(options),
      clock_(clock),
      events_(std::move(events)),
      seats_(options.assignment.size()) {}

void Group::Add(Member& member, int rank) {
  Seat& seat = seats_[rank];
  (seat.holder == nullptr ? seat.holder : seat.successor) = &member;
  member.group = this;
  member.held_rank = member.rank = rank;
  SendSeat(member);
}

std::vector<Member*> Group::Members() const {
  std::vector<Member*> members;
  for (const Seat& seat : seats_) {
    if (seat.holder != nullptr) members.push_back(seat.holder);
    if (seat.successor != nullptr) members.push_back(seat.successor);
  }
  return members;
}

void Group::SendSeat(Member& member) {
  member.loaded.reset();
  member.seated_at = clock_.now;
  rank::CoordinatorMessage message;
  message.mutable_seat()->set_rank(member.rank);
  message.mutable_seat()->set_ticket(++member.ticket);
  message.mutable_seat()->set_disabled_gpu_features(switches_.disabled().ToString());
  member.Send(std::move(message));
}

void Group::Remove(Member& member, const absl::Status& fault) {
  Seat& seat = seats_[member.rank];
  if (seat.holder == &member) {
    if (vacancies() == 0) incomplete_since_ = clock_.now;
    EndEpoch(fault);
    if (!fault.ok()) history_.set_last_failure(fault.message());
    unexplained_ = absl::OkStatus();
    not_before_ = absl::InfinitePast();
    seat.holder = seat.successor;
  }
  seat.successor = nullptr;
  if (member.check && !fault.ok()) Suspect(member.check->feature, member, "it was lost meanwhile");
  Release(member);
}

void Group::RemoveAll() {
  for (const Seat& seat : seats_) {
    while (seat.holder != nullptr) Remove(*seat.holder);
  }
}

void Group::Release(Member& member) {
  member.group = nullptr;
  member.loaded.reset();
  member.check.reset();
  member.idle_since = clock_.now;
}

int Group::vacancies() const {
  return static_cast<int>(std::ranges::count(seats_, nullptr, &Seat::holder));
}

const Member* Group::AnyHolder() const {
  const auto seat = std::ranges::find_if(seats_, [](const Seat& s) { return s.holder != nullptr; });
  return seat == seats_.end() ? nullptr : seat->holder;
}

const Member* Group::Scapegoat() const {
  const Member* worst = nullptr;
  for (const Seat& seat : seats_) {
    const int least = worst != nullptr ? worst->suspicion : kScapegoatSuspicion;
    if (seat.holder != nullptr && seat.holder->suspicion >= least) worst = seat.holder;
  }
  return worst;
}

bool Group::accepts() const {
  return epoch_ != nullptr && std::ranges::none_of(seats_, [](const Seat& seat) {
           return seat.holder->serves_until && seat.successor == nullptr;
         });
}

absl::StatusOr<bool> Group::OnMessage(Member& member, rank::WorkerMessage message) {
  if (message.has_loaded()) RETURN_IF_ERROR(OnLoaded(member, message.loaded()));
  if (message.has_feature_check()) RETURN_IF_ERROR(OnFeatureCheck(member, message.feature_check()));
  // All else is from an earlier epoch, or an earlier seat, unless it is part of this one.
  if (seats_[member.rank].holder != &member || (epoch_ == nullptr && !joining_since_)) return false;
  const auto is_current = [this](const auto& part) { return part.epoch() == number_; };
  if (message.has_result() && epoch_ != nullptr && is_current(message.result())) {
    RETURN_IF_ERROR(epoch_->OnResult(member.rank, std::move(*message.mutable_result())));
    CommitConfirmed();
    if (const absl::Status asked = epoch_ ? epoch_->AnswerMaskRequest() : absl::OkStatus();
        !asked.ok()) {
      EndUnexplained(asked);
    }
    return epoch_ != nullptr;
  }
  if (message.has_mask_request() && epoch_ != nullptr && is_current(message.mask_request())) {
    RETURN_IF_ERROR(epoch_->OnMaskRequest(member.rank, std::move(*message.mutable_mask_request())));
    return true;
  }
  if (message.has_exported() && epoch_ != nullptr && is_current(message.exported())) {
    RETURN_IF_ERROR(epoch_->OnExported(member.rank, message.exported()));
    return true;
  }
  if (message.has_restored() && epoch_ != nullptr && is_current(message.restored())) {
    RETURN_IF_ERROR(epoch_->OnRestored(member.rank, message.restored()));
    return true;
  }
  if (message.has_failure() && is_current(message.failure())) {
    OnFailure(member, message.failure());
  } else if (message.has_joined() && joining_since_ && is_current(message.joined())) {
    OnJoined(member.rank);
  } else if (message.has_unique_id() && awaits_unique_id_ && is_current(message.unique_id())) {
    SendJoin(message.unique_id().id());
  }
  return false;
}

absl::Status Group::OnLoaded(Member& member, const rank::Loaded& loaded) {
  if (loaded.ticket() != member.ticket) return absl::OkStatus();
  if (member.loaded || !IsWithinLimits(loaded)) {
    return Invalid("it does not follow the rank protocol");
  }
  for (const Seat& seat : seats_) {
    if (seat.holder != nullptr && seat.holder->loaded &&
        seat.holder->loaded->numerics_id() != loaded.numerics_id()) {
      return Invalid("its numerics id is not that of ", seat.holder->Name(),
                     "; the ranks of a group must compute alike");
    }
  }
  member.loaded = loaded;
  member.loaded->set_numerics_id(Printable(loaded.numerics_id()));
  return absl::OkStatus();
}

void Group::OnFailure(Member& member, const rank::Failure& failure) {
  if (failure.kind() == rank::Failure::OWN) ++member.suspicion;
  EndUnexplained(absl::UnavailableError(
      absl::StrCat("rank ", member.rank, ", ", member.Name(), ": ", Printable(failure.message()))));
}

void Group::CommitConfirmed() {
  if (!epoch_->confirmed()) return;
  history_.set_steps(history_.steps() + 1);
  history_.set_step_seconds(history_.step_seconds() + absl::ToDoubleSeconds(epoch_->StepAge()));
  absl::StatusOr<std::vector<SequenceOutput>> outputs = epoch_->Commit();
  if (!outputs.ok()) return EndUnexplained(outputs.status());
  if (outputs->empty()) return;
  for (const Seat& seat : seats_) seat.holder->suspicion = 0;
  events_.outputs(*std::move(outputs));
}

void Group::CheckDeadlines() {
  const absl::Duration limit = options_.timeouts.step;
  const auto overdue = [limit](std::string_view what, std::string_view advice = "") {
    return absl::DeadlineExceededError(
        absl::StrCat(what, " took over ", absl::FormatDuration(limit), " (--step-timeout)",
                     advice.empty() ? "" : "; ", advice));
  };
  // A rank that is checking a GPU feature has a deadline of its own, which blames that feature.
  const auto is_checking = [](const Seat& seat) { return seat.holder->check.has_value(); };
  if (joining_since_ && clock_.now - *joining_since_ > limit &&
      std::ranges::none_of(seats_, is_checking)) {
    const bool uses_nccl = seats_[0].holder->loaded->needs_unique_id();
    EndUnexplained(overdue("joining the ranks", uses_nccl ? kNcclAdvice : ""));
  }
  if (epoch_ != nullptr && epoch_->StepAge() > limit) EndUnexplained(overdue("a step"));
  if (epoch_ != nullptr && epoch_->ExportAge() > limit) {
    EndUnexplained(overdue("copying saved pages out of the pool"));
  }
  if (epoch_ != nullptr && epoch_->RestoreIsOverdue()) {
    EndUnexplained(absl::DeadlineExceededError("a rank has not answered a restore"));
  }
}

void Group::Advance() {
  CheckDeadlines();
  HandOver();
  if (vacancies() > 0) return;
  spans_hosts_ = std::ranges::any_of(
      seats_, [this](const Seat& seat) { return seat.holder->host() != seats_[0].holder->host(); });
  const auto is_free = [](const Seat& s) { return s.holder->loaded && !s.holder->must_leave_by; };
  if (epoch_ != nullptr || joining_since_ || !std::ranges::all_of(seats_, is_free)) return;
  if (!unexplained_.ok()) {
    for (const Seat& seat : seats_) ++seat.holder->suspicion;
    events_.unexplained(*this, std::exchange(unexplained_, absl::OkStatus()));
    if (Scapegoat() != nullptr) not_before_ = clock_.now + kRetryWait;
  }
  // With the scapegoat, it would only fail again, and strike requests that are not to blame.
  const Member* scapegoat = Scapegoat();
  if (scapegoat != nullptr && seats_[scapegoat->rank].successor != nullptr) return;
  if (clock_.now >= not_before_) BeginEpoch();
}

// All at once, so that it costs one epoch.
void Group::HandOver() {
  const auto loads = [](const Seat& s) { return s.successor != nullptr && !s.successor->loaded; };
  if (std::ranges::any_of(seats_, loads)) return;
  for (const Seat& seat : seats_) {
    if (seat.successor != nullptr) Remove(*seat.holder);
  }
}

bool Group::SharesMemory() const {
  const std::string& domain = seats_[0].holder->registration.memory_domain();
  return !domain.empty() && std::ranges::all_of(seats_, [&](const Seat& seat) {
    return seat.holder->registration.memory_domain() == domain;
  });
}

bool Group::StaysOnOneHost() const {
  return !spans_hosts_ && SharesMemory() && (options_.own_spares || !options_.remote_spares);
}

void Group::BeginEpoch() {
  ++number_;
  joining_since_ = clock_.now;
  awaits_unique_id_ = seats_[0].holder->loaded->needs_unique_id();
  if (!awaits_unique_id_) return SendJoin("");
  rank::CoordinatorMessage message;
  message.mutable_unique_id_request()->set_epoch(number_);
  message.mutable_unique_id_request()->set_one_host(StaysOnOneHost());
  seats_[0].holder->Send(std::move(message));
}

void Group::SendJoin(const std::string& unique_id) {
  awaits_unique_id_ = false;
  rank::CoordinatorMessage message;
  rank::Join& join = *message.mutable_join();
  join.set_epoch(number_);
  join.set_unique_id(unique_id);
  join.set_group_id(RandomId());
  join.set_one_host(StaysOnOneHost());
  for (const Seat& seat : seats_) {
    // Inserting leaves a lower rank's choice in place.
    const auto& choices = seat.holder->loaded->gemm_choices();
    join.mutable_gemm_choices()->insert(choices.begin(), choices.end());
  }
  if (!SharesMemory() && seats_.size() > 1 && unique_id.empty()) {
    for (const Seat& seat : seats_) join.add_peer_addresses(seat.holder->loaded->peer_address());
  }
  for (const Seat& seat : seats_) seat.holder->Send(message);
}

void Group::OnJoined(int rank) {
  seats_[rank].joined = true;
  if (awaits_unique_id_ || !std::ranges::all_of(seats_, &Seat::joined)) return;
  joining_since_.reset();
  std::vector<const Member*> ranks(seats_.size());
  std::ranges::transform(seats_, ranks.begin(), &Seat::holder);
  epoch_ = std::make_unique<Epoch>(number_, std::move(ranks), options_, clock_);
  has_served_ = true;
  switches_.ClearSuspicions();
  if (const auto failed_at = std::exchange(failed_at_, std::nullopt)) {
    history_.set_recoveries(history_.recoveries() + 1);
    history_.set_last_recovery_seconds(absl::ToDoubleSeconds(clock_.now - *failed_at));
  }
  events_.ready(*this);
}

// The rank that is to blame, if any, will be found by its silence, or by not leaving.
void Group::EndUnexplained(const absl::Status& fault) {
  if (epoch_ == nullptr) not_before_ = clock_.now + kRetryWait;
  history_.set_last_failure(fault.message());
  unexplained_ = fault;
  EndEpoch(fault);
}

void Group::EndEpoch(const absl::Status& fault) {
  if (epoch_ == nullptr && !joining_since_) return;
  if (!fault.ok() && has_served_ && !failed_at_) failed_at_ = clock_.now;
  // A handover may find a lone rank early in a long step, with nothing to wait for.
  const absl::Duration step = options_.timeouts.step;
  const absl::Duration time_to_leave = fault.ok() ? step : std::min(step, kMostTimeToLeave);
  rank::CoordinatorMessage message;
  message.mutable_abort()->set_epoch(number_);
  for (Seat& seat : seats_) {
    seat.joined = false;
    seat.holder->must_leave_by = clock_.now + time_to_leave;
    seat.holder->Send(message);
  }
  events_.ending(*this, fault);
  past_counters_ = counters();
  epoch_.reset();
  joining_since_.reset();
  awaits_unique_id_ = false;
}

SchedulerCounters Group::counters() const {
  SchedulerCounters counters = past_counters_;
  if (epoch_ != nullptr) counters += epoch_->scheduler().counters();
  return counters;
}

}  // namespace shardwell
