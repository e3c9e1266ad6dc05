#include "coordinator/cluster/group.h"

#include <algorithm>
#include <utility>

#include "base/host.h"
#include "base/limits.h"
#include "base/nccl_advice.h"
#include "base/status.h"
#include "coordinator/cluster/rank_pools.h"

namespace shardwell {
namespace {

// The time that a rank gets to leave an epoch that has failed. It stops at its next wait for the
// other ranks, and aborting NCCL may take 20 seconds.
constexpr absl::Duration kMaxTimeToLeave = absl::Seconds(30);
// The pause before the next epoch, if the last failed while joining or a rank is under suspicion.
constexpr absl::Duration kRetryWait = absl::Seconds(1);
// The Member::suspicion from which a rank is replaced, if there is a less suspected spare.
constexpr int kSuspicionToReplace = 2;

// A group cannot start at a new size if its ranks have failed to join this many times.
constexpr int kMaxFailedStarts = 2;

// No model needs more than two pools.
constexpr size_t kMaxPools = 8;

// Returns whether the sizes that a rank reports are sane. The coordinator allocates memory by them.
bool IsWithinLimits(const rank::Loaded& loaded) {
  const auto within = [](int value, int low, int high) { return value >= low && value <= high; };
  std::vector<RankPool> pools = PoolsOf(loaded);
  if (!pools.empty() && !IsPaged(pools.back().options.retention)) {
    if (!within(pools.back().options.pages, kMinStates, kMaxPoolPages)) return false;
    pools.pop_back();
  }
  if (pools.empty() || pools.size() > kMaxPools) return false;
  const PoolOptions& prefix = pools[kPrefixPool].options;
  const auto is_window_pool = [&](const RankPool& pool) {
    return pool.options.retention == Retention::kLastWindow &&
           within(pool.options.pages, 1, prefix.pages) &&
           within(pool.options.window, 1, kMaxContextTokens + 1);
  };
  return prefix.retention == Retention::kWholePrefix && within(prefix.pages, 1, kMaxPoolPages) &&
         std::all_of(pools.begin() + 1, pools.end(), is_window_pool) &&
         within(loaded.max_sequences(), 1, kMaxBatchSequences) &&
         within(loaded.max_batched_tokens(), 1, kMaxBatchTokens);
}

}  // namespace

Group::Group(int index, int size, const ClusterOptions& options, const Clock& clock,
             const BlockDirectory& directory, Events events)
    : index_(index),
      options_(options),
      clock_(clock),
      directory_(directory),
      events_(std::move(events)),
      full_size_(size),
      seats_(size) {}

void Group::Add(Member& member, int rank) {
  Seat& seat = seats_[rank];
  if (seat.holder == nullptr) {
    seat.holder = &member;
  } else {
    seat.successor = &member;
  }
  member.group = this;
  member.rank = rank;
  member.has_served = false;
  member.preloads_for = nullptr;
  member.QueueSeat({rank, size()}, switches_.disabled(), clock_.now);
}

Members Group::HoldersAndSuccessors() const {
  Members members;
  for (const Seat& seat : seats_) {
    if (seat.holder != nullptr) members.push_back(seat.holder);
    if (seat.successor != nullptr) members.push_back(seat.successor);
  }
  return members;
}

void Group::Remove(Member& member, const absl::Status& fault) {
  Seat& seat = seats_[member.rank];
  if (seat.holder == &member) {
    if (vacancies() == 0) incomplete_since_ = clock_.now;
    EndEpoch(fault);
    if (!fault.ok()) {
      NoteFailure(fault);
      if (change_) change_ = Change::kForced;
      failed_starts_ = 0;
    }
    // Losing this rank explains the last failure, so the next epoch need not wait.
    unexplained_fault_ = absl::OkStatus();
    next_attempt_at_ = absl::InfinitePast();
    seat.holder = seat.successor;
    const auto has_served = [](const Seat& s) { return s.holder && s.holder->has_served; };
    abandoned_ = fault.ok() && member.serves_until && std::ranges::none_of(seats_, has_served);
  }
  seat.successor = nullptr;
  BlameCheckForLoss(member, fault);
  MakeSpare(member);
}

void Group::RemoveAll() {
  for (const Seat& seat : seats_) {
    while (seat.holder != nullptr) Remove(*seat.holder);
  }
}

void Group::Reload() {
  if (!active()) return;
  ResendSeats();
  unexplained_fault_ = absl::OkStatus();
  next_attempt_at_ = absl::InfinitePast();
  change_ = Change::kPlanned;
  failed_starts_ = 0;
}

void Group::MakeSpare(Member& member) {
  member.group = nullptr;
  member.loaded.reset();
  member.check.reset();
  member.queued.reset();
  member.idle_since = clock_.now;
}

int Group::vacancies() const {
  return static_cast<int>(std::ranges::count(seats_, nullptr, &Seat::holder));
}

const Member* Group::AnyHolder() const {
  const auto seat = std::ranges::find_if(seats_, [](const Seat& s) { return s.holder != nullptr; });
  return seat == seats_.end() ? nullptr : seat->holder;
}

const Member* Group::MostSuspectedHolder() const {
  const Member* worst = nullptr;
  for (const Seat& seat : seats_) {
    const int least = worst != nullptr ? worst->suspicion : kSuspicionToReplace;
    if (seat.holder != nullptr && seat.holder->suspicion >= least) worst = seat.holder;
  }
  return worst;
}

bool Group::accepts_requests() const {
  return epoch_ != nullptr && std::ranges::none_of(seats_, [](const Seat& seat) {
           return seat.holder->serves_until && seat.successor == nullptr;
         });
}

bool Group::cannot_start() const { return failed_starts_ >= kMaxFailedStarts; }

int64_t Group::pool_tokens() const {
  return epoch_ == nullptr ? 0 : epoch_->scheduler().cache().MaxSequenceTokens();
}

absl::StatusOr<bool> Group::OnMessage(Member& member, rank::WorkerMessage message) {
  if (message.has_loaded()) RETURN_IF_ERROR(OnLoaded(member, message.loaded()));
  if (message.has_feature_check()) RETURN_IF_ERROR(OnFeatureCheck(member, message.feature_check()));
  // Any other message is ignored unless it comes from a holder, and names the present epoch.
  if (member.group != this || seats_[member.rank].holder != &member) return false;
  if (epoch_ == nullptr && !joining_since_) return false;
  const auto is_current = [this](const auto& part) { return part.epoch() == epoch_number_; };
  if (message.has_failure() && is_current(message.failure())) {
    OnFailure(member, message.failure());
  } else if (message.has_joined() && joining_since_ && is_current(message.joined())) {
    OnJoined(member.rank);
  } else if (message.has_unique_id() && awaits_unique_id_ && is_current(message.unique_id())) {
    SendJoin(message.unique_id().id());
  } else if (epoch_ != nullptr) {
    return OnWorkMessage(member.rank, std::move(message));
  }
  return false;
}

// Handles a holder's message about the work of a group that is ready. The result is as for
// OnMessage.
absl::StatusOr<bool> Group::OnWorkMessage(int rank, rank::WorkerMessage message) {
  const auto is_current = [this](const auto& part) { return part.epoch() == epoch_number_; };
  if (message.has_result() && is_current(message.result())) {
    RETURN_IF_ERROR(epoch_->OnResult(rank, std::move(*message.mutable_result())));
    CommitConfirmedStep();
    if (epoch_ == nullptr) return false;
    if (const absl::Status status = epoch_->AnswerMaskRequest(); !status.ok()) {
      EndUnexplained(status);
    }
  } else if (message.has_mask_request() && is_current(message.mask_request())) {
    RETURN_IF_ERROR(epoch_->OnMaskRequest(rank, std::move(*message.mutable_mask_request())));
  } else if (message.has_exported() && is_current(message.exported())) {
    RETURN_IF_ERROR(epoch_->OnExported(rank, message.exported()));
  } else if (message.has_restored() && is_current(message.restored())) {
    RETURN_IF_ERROR(epoch_->OnRestored(rank, message.restored()));
  } else if (message.has_adapter_request() && is_current(message.adapter_request())) {
    RETURN_IF_ERROR(epoch_->OnAdapterRequest(rank, message.adapter_request()));
  } else if (message.has_adapter_loaded() && is_current(message.adapter_loaded())) {
    ASSIGN_OR_RETURN(const Epoch::Refusal refusal,
                     epoch_->OnAdapterLoaded(rank, message.adapter_loaded()));
    if (!refusal.why.ok()) events_.refused(refusal);
  } else {
    return false;
  }
  return epoch_ != nullptr;
}

absl::Status Group::OnLoaded(Member& member, const rank::Loaded& loaded) {
  if (loaded.ticket() != member.ticket) return absl::OkStatus();
  if (member.loaded || !IsWithinLimits(loaded)) {
    return Invalid("it does not follow the rank protocol");
  }
  for (const Seat& seat : seats_) {
    if (member.group == this && seat.holder != nullptr && seat.holder->loaded &&
        seat.holder->loaded->numerics_id() != loaded.numerics_id()) {
      return Invalid("its numerics id is not that of ", seat.holder->Name(),
                     "; the ranks of a group must compute alike");
    }
  }
  member.loaded = loaded;
  member.last_loaded_size = member.size;
  member.loaded->set_numerics_id(Printable(loaded.numerics_id()));
  return absl::OkStatus();
}

void Group::OnFailure(Member& member, const rank::Failure& failure) {
  if (failure.kind() == rank::Failure::OWN) ++member.suspicion;
  EndUnexplained(absl::UnavailableError(
      absl::StrCat("rank ", member.rank, ", ", member.Name(), ": ", Printable(failure.message()))));
}

void Group::CommitConfirmedStep() {
  if (!epoch_->oldest_step_confirmed()) return;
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
  if (epoch_ != nullptr && epoch_->AdapterIsOverdue()) {
    EndUnexplained(absl::DeadlineExceededError("a rank has not loaded an adapter"));
  }
}

// A failed audit is the coordinator's own bug. Ending the epoch replaces the scheduler and its
// pages, and the streams go on. It ends like a handover, so that no rank or request is blamed.
void Group::CheckAudit() {
  if (epoch_ == nullptr || epoch_->audit_status().ok()) return;
  const absl::Status warning = absl::InternalError(
      absl::StrCat("the KV pages failed their audit (", epoch_->audit_status().message(),
                   "), so the group starts again with empty pools. Please report this line"));
  history_.set_last_failure(warning.message());
  events_.warning(*this, warning);
  EndEpoch(absl::OkStatus());
}

void Group::Advance() {
  CheckDeadlines();
  CheckAudit();
  HandOverToSuccessors();
  if (AnyHolder() == nullptr) seats_.resize(full_size_);
  if (!active() || vacancies() > 0) return;
  const auto is_away = [this](const Seat& s) {
    return s.holder->host() != seats_[0].holder->host();
  };
  const auto is_confined = [](const Seat& s) { return s.holder->confined_to_host(); };
  spans_hosts_ = std::ranges::any_of(seats_, is_away) ||
                 (spans_hosts_ && size() < full_size_ && std::ranges::none_of(seats_, is_confined));
  const auto can_join = [](const Seat& s) { return s.holder->loaded && !s.holder->abort_deadline; };
  if (epoch_ != nullptr || joining_since_ || !std::ranges::all_of(seats_, can_join)) return;
  if (!unexplained_fault_.ok()) {
    // Every rank has left the failed epoch alive, so any of them may have been the cause.
    for (const Seat& seat : seats_) ++seat.holder->suspicion;
    if (changing_size()) ++failed_starts_;
    events_.unexplained(*this, unexplained_fault_);
    unexplained_fault_ = absl::OkStatus();
    if (MostSuspectedHolder() != nullptr) next_attempt_at_ = clock_.now + kRetryWait;
  }
  // The group waits for a suspected rank's successor. An epoch with the suspect would only fail
  // again, and give strikes to requests that are not to blame.
  const Member* suspect = MostSuspectedHolder();
  if (suspect != nullptr && seats_[suspect->rank].successor != nullptr) return;
  if (clock_.now >= next_attempt_at_) BeginEpoch();
}

// Once every successor has loaded, replaces all their holders together, which costs only one epoch.
void Group::HandOverToSuccessors() {
  const auto loads = [](const Seat& s) { return s.successor != nullptr && !s.successor->loaded; };
  if (std::ranges::any_of(seats_, loads)) return;
  for (const Seat& seat : seats_) {
    if (seat.successor != nullptr) Remove(*seat.holder);
  }
}

// Returns whether all holders can map the same shared memory.
bool Group::SharesMemory() const {
  const std::string& domain = seats_[0].holder->registration.memory_domain();
  return !domain.empty() && std::ranges::all_of(seats_, [&](const Seat& seat) {
    return seat.holder->registration.memory_domain() == domain;
  });
}

// Returns whether the holders share a host, and so will any that replace them.
bool Group::StaysOnOneHost() const {
  return !spans_hosts_ && SharesMemory() && (options_.own_spares || !options_.remote_spares);
}

// Has the ranks join a new collective. For NCCL, rank 0 must first make a unique id.
void Group::BeginEpoch() {
  ++epoch_number_;
  joining_since_ = clock_.now;
  awaits_unique_id_ = seats_[0].holder->loaded->needs_unique_id();
  if (!awaits_unique_id_) return SendJoin("");
  // Only rank 0 uses NCCL now. The epoch may end before the others are asked to.
  seats_[0].holder->NoteUseOfNccl(StaysOnOneHost());
  rank::CoordinatorMessage message;
  message.mutable_unique_id_request()->set_epoch(epoch_number_);
  message.mutable_unique_id_request()->set_one_host(StaysOnOneHost());
  seats_[0].holder->Send(std::move(message));
}

void Group::SendJoin(const std::string& unique_id) {
  awaits_unique_id_ = false;
  rank::CoordinatorMessage message;
  rank::Join& join = *message.mutable_join();
  join.set_epoch(epoch_number_);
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
  for (const Seat& seat : seats_) {
    if (!unique_id.empty()) seat.holder->NoteUseOfNccl(join.one_host());
    seat.holder->Send(message);
  }
}

// Notes that a rank has joined. When all have, the group is ready.
void Group::OnJoined(int rank) {
  seats_[rank].joined = true;
  if (awaits_unique_id_ || !std::ranges::all_of(seats_, &Seat::joined)) return;
  joining_since_.reset();
  for (const Seat& seat : seats_) seat.holder->has_served = true;
  std::vector<const Member*> ranks(seats_.size());
  std::ranges::transform(seats_, ranks.begin(), &Seat::holder);
  const auto memory = [](const Member* member) { return member->prepared->memory_bytes(); };
  served_sizes_[size()] = memory(std::ranges::min(ranks, {}, memory));
  epoch_ = std::make_unique<Epoch>(epoch_number_, std::move(ranks), options_, clock_, directory_);
  change_.reset();
  failed_starts_ = 0;
  switches_.ClearSuspicions();
  if (failed_at_) {
    history_.set_recoveries(history_.recoveries() + 1);
    history_.set_last_recovery_seconds(absl::ToDoubleSeconds(clock_.now - *failed_at_));
    recent_recoveries_.push_front({*failed_at_, clock_.now, history_.last_failure()});
    if (recent_recoveries_.size() > kMaxRecentRecoveries) recent_recoveries_.pop_back();
    failed_at_.reset();
  }
  events_.ready(*this);
}

// Ends the epoch for a fault that no rank is known to have caused. If one did, it may yet show
// itself by falling silent, or by not leaving the epoch.
void Group::EndUnexplained(const absl::Status& fault) {
  if (epoch_ == nullptr) next_attempt_at_ = clock_.now + kRetryWait;
  NoteFailure(fault);
  unexplained_fault_ = fault;
  EndEpoch(fault);
}

void Group::NoteFailure(const absl::Status& fault) {
  history_.set_last_failure(fault.message());
  if (has_served() && !failed_at_) failed_at_ = clock_.now;
}

// Tells every rank to leave the epoch, and destroys its scheduler. It does nothing between epochs.
void Group::EndEpoch(const absl::Status& fault) {
  if (epoch_ == nullptr && !joining_since_) return;
  // Without a fault, a rank gets a whole step timeout to leave: a group's only rank may be early in
  // a long step, with no wait for other ranks at which it could stop.
  const absl::Duration step = options_.timeouts.step;
  const absl::Duration time_to_leave = fault.ok() ? step : std::min(step, kMaxTimeToLeave);
  rank::CoordinatorMessage message;
  message.mutable_abort()->set_epoch(epoch_number_);
  for (Seat& seat : seats_) {
    seat.joined = false;
    seat.holder->abort_deadline = clock_.now + time_to_leave;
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
