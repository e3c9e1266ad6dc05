#include "coordinator/cluster/cluster.h"

#include <algorithm>
#include <utility>

#include "base/host.h"
#include "base/rank_timing.h"
#include "base/status.h"
#include "coordinator/cluster/describe.h"
#include "coordinator/cluster/placement.h"

namespace shardwell {
namespace {

// The workers of an earlier coordinator all attach within this time of each other. Seating waits
// for it, so that each rank goes to a worker that holds its slice, and not to whichever is first.
constexpr absl::Duration kTimeToReattach = absl::Milliseconds(500);
// The time that a dismissed worker gets to write its saves and close its stream.
constexpr absl::Duration kMaxTimeToExit = absl::Seconds(absl::ToInt64Seconds(kMaxFlushTime) + 5);

}  // namespace

Cluster::Cluster(ClusterOptions options, const Clock& clock, Events events)
    : options_(std::move(options)),
      clock_(clock),
      events_(std::move(events)),
      blocks_secret_(RandomId()) {
  for (int i = 0; i < options_.sizes.groups; ++i) AddGroup(options_.RanksOf(i, options_.sizes));
}

ClusterParts Cluster::Parts() {
  return {options_, clock_, roster_, groups_, dispatcher_, forecast_, events_.news};
}

void Cluster::AddGroup(int size) {
  const auto name = [](const Group& group) { return absl::StrCat("group ", group.index()); };
  const Group::Events events{
      .ready =
          [this, name](Group& group) {
            roster_.KeepWeights();
            WarnOfUselessPrefill(group);
            if (state_ == State::kStarting) return;
            events_.news(
                absl::StrCat(name(group), " is ready, in epoch ", group.Describe().epoch()));
          },
      .ending = [this](Group& group,
                       const absl::Status& fault) { dispatcher_.OnEnding(group, fault); },
      .unexplained =
          [this, name](Group& group, const absl::Status& fault) {
            events_.fault(Annotate(fault, name(group)), /*lasting=*/true);
          },
      .warning =
          [this, name](Group& group, const absl::Status& warning) {
            events_.fault(Annotate(warning, name(group)), /*lasting=*/false);
          },
      .outputs =
          [this](std::vector<SequenceOutput> outputs) {
            for (SequenceOutput& output : outputs) output.weight_version = reloader_.version();
            dispatcher_.OnOutputs(std::move(outputs));
          },
      .refused =
          [this](const Epoch::Refusal& refusal) {
            events_.fault(refusal.why, /*lasting=*/false);
            dispatcher_.OnRefused(refusal);
          },
      .preloaders =
          [this](const Group& group) {
            Members spares = roster_.Spares();
            std::erase_if(spares, [&](const Member* m) { return m->preloads_for != &group; });
            return spares;
          }};
  groups_.emplace_back(static_cast<int>(groups_.size()), size, options_, clock_, directory_,
                       events);
  dispatcher_.OnGroupAdded();
}

void Cluster::WarnOfUselessPrefill(const Group& ready) const {
  for (const Group& other : groups_) {
    if (other.epoch() == nullptr || other.prefills() == ready.prefills()) continue;
    const Group& prefiller = ready.prefills() ? ready : other;
    const Group& decoder = ready.prefills() ? other : ready;
    if (MayReuse(*decoder.AnyHolder(), prefiller.numerics_id())) continue;
    return events_.fault(
        Invalid("prefill group ", prefiller.index(), " computes no prompts for group ",
                decoder.index(),
                ", since their numerics ids differ; give them the same device and size, or use "
                "--deterministic=any-size or --cache-reuse any"),
        /*lasting=*/false);
  }
}

void Cluster::Submit(std::vector<SequenceSpec> sequences, Listener listener, PhaseListener phases) {
  if (const absl::Status status = CheckAdmission(sequences.size()); !status.ok()) {
    return listener(status);
  }
  AddResetSalt(sequences);
  dispatcher_.Submit(std::move(sequences), std::move(listener), std::move(phases));
  dispatcher_.PlaceRequests();
}

absl::Status Cluster::CheckAdmission(size_t sequences) const {
  if (state_ == State::kStarting) {
    return absl::UnavailableError(
        "the model is not ready: its ranks are loading or missing (see `shardwell status`)");
  }
  if (state_ > State::kDraining) return ShuttingDown();
  RETURN_IF_ERROR(reloader_.CheckAwake());
  if (dispatcher_.open_sequences() + sequences > kMaxOpenSequences) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the server has ", dispatcher_.open_sequences(), " sequences open; try again later"));
  }
  return CheckRecoveryTimeout();
}

// Sleep is no outage. Nor is a resize or a planned reload, however long it takes, since each is
// sure to end.
bool Cluster::AcceptsOrSoonWill() const {
  return resizer_.resizing() || reloader_.explains_outage() ||
         std::ranges::any_of(groups_, [](const Group& group) {
           return group.accepts_requests() || group.reloading_by_plan();
         });
}

// Returns an error once no group has accepted requests for the whole recovery timeout.
absl::Status Cluster::CheckRecoveryTimeout() const {
  if (AcceptsOrSoonWill() || clock_.now - last_accepting_ < options_.timeouts.recovery) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(absl::StrCat("no group of ranks has been ready for ",
                                             absl::FormatDuration(options_.timeouts.recovery),
                                             " (--recovery-timeout); see `shardwell status`"));
}

void Cluster::Cancel(SequenceId id) {
  dispatcher_.Cancel(id);
  dispatcher_.PlaceRequests();
}

WorkerId Cluster::Attach(Link link, rank::Register registration) {
  if (last_worker_id_ == 0 && !options_.own_spares) first_seating_ = clock_.now + kTimeToReattach;
  const WorkerId id{++last_worker_id_};
  if (state_ == State::kClosing) {
    link.close();
    return id;
  }
  Member& member = roster_.Add(id, std::move(link), std::move(registration));
  member.last_heard = clock_.now;
  if (member.registration.protocol() != rank::PROTOCOL_VERSION) {
    Dismiss(member, Invalid("the coordinator is another release of shardwell; run the same one"),
            rank::Dismiss::EXIT);
    return id;
  }
  rank::CoordinatorMessage message;
  rank::Welcome& welcome = *message.mutable_welcome();
  *welcome.mutable_assign() = reloader_.AssignmentOfNewcomer();
  const bool has_groups_of_several = std::max(options_.sizes.ranks, options_.prefill.ranks) > 1;
  if ((has_groups_of_several || options_.may_resize) && !options_.own_spares) {
    welcome.set_address(member.link.address);
  }
  welcome.set_heartbeat_timeout_ms(absl::ToInt64Milliseconds(options_.timeouts.heartbeat));
  welcome.set_step_timeout_ms(absl::ToInt64Milliseconds(options_.timeouts.step));
  welcome.set_allow_insecure(options_.allow_insecure);
  if (options_.assignment.cache().shares_blocks()) {
    welcome.set_blocks_host(options_.own_spares ? "127.0.0.1" : member.link.address);
    welcome.set_blocks_secret(blocks_secret_);
  }
  member.Send(std::move(message));
  return id;
}

void Cluster::Deliver(WorkerId id, rank::WorkerMessage message) {
  Member* member = roster_.Find(id);
  if (member == nullptr) return;
  member->last_heard = clock_.now;
  if (member->dismissed_at || message.has_heartbeat()) return;
  const absl::StatusOr<bool> routine = HandleMessage(*member, std::move(message));
  if (!routine.ok()) Dismiss(*member, routine.status(), rank::Dismiss::EXIT);
  if (routine.value_or(false)) {
    dispatcher_.PlaceRequests();
  } else {
    Reconcile();
  }
}

// Returns true if the message was routine: it left every worker and group in the state that it was
// in. An error means that the worker must be dismissed.
absl::StatusOr<bool> Cluster::HandleMessage(Member& member, rank::WorkerMessage message) {
  const rank::Failure& failure = message.failure();
  if (message.has_store_status()) {
    member.store = message.store_status();
    return true;
  }
  if (message.has_host_tier()) {
    RETURN_IF_ERROR(directory_.Apply(member.id, message.host_tier()));
    if (const Group* group = member.group; group && group->prefills() && group->epoch()) {
      dispatcher_.SendComputedBlocks(*group);
    }
    return true;
  }
  if (reloader_.OnMessage(member, message)) return false;
  if (failure.kind() == rank::Failure::UNFIT) {
    // A load that has failed is of no account if the worker has been given another seat since.
    if (failure.ticket() != 0 && failure.ticket() != member.ticket) return false;
    return Invalid(Printable(failure.message()));
  }
  if (failure.kind() == rank::Failure::BROKEN) {
    Dismiss(member, absl::InternalError(Printable(failure.message())), rank::Dismiss::RESTART);
  } else if (failure.kind() == rank::Failure::OUT_OF_MEMORY) {
    RETURN_IF_ERROR(OnOutOfMemory(member, failure));
  } else if (message.has_prepared() && !member.prepared) {
    rank::Prepared& prepared = member.prepared.emplace(message.prepared());
    prepared.set_device(Printable(prepared.device()));
    member.held = {prepared.held_rank(), prepared.held_size()};
    forecast_.ReviewMemory(member, reloader_.has_lent_memory());
  } else if (message.has_fingerprint()) {
    member.fingerprint = message.fingerprint().weights();
  } else if (message.has_left()) {
    member.abort_deadline.reset();
  } else if (message.has_leaving() && !member.serves_until) {
    member.serves_until = clock_.now + options_.timeouts.shutdown;
    events_.news(member.Name() + " is leaving");
  } else if (Group* group = member.group != nullptr ? member.group : member.preloads_for) {
    const bool was_loading = member.loading();
    absl::StatusOr<bool> routine = group->OnMessage(member, std::move(message));
    if (was_loading && member.loaded) forecast_.Learn(member);
    return routine;
  }
  return false;
}

void Cluster::Detach(WorkerId id) {
  if (Member* member = roster_.Find(id)) {
    Fence(*member, absl::UnavailableError("it is gone"));
    Reconcile();
  }
}

// Takes away the member's seat, if it has one, and reports `why` as a fault unless it is OK.
void Cluster::Unseat(Member& member, const absl::Status& why, bool lasting) {
  Group* group = member.group;
  const absl::Status named =
      Annotate(why, group == nullptr ? member.Name()
                                     : absl::StrCat("group ", group->index(), ", rank ",
                                                    member.rank, ", ", member.Name()));
  if (!why.ok()) events_.fault(named, lasting);
  if (!why.ok() && group == nullptr) roster_.NoteSetback(named.message(), clock_.now, lasting);
  if (group != nullptr) group->Remove(member, named);
  if (member.preloads_for != nullptr) member.preloads_for->RemovePreloader(member, named);
}

// Tells a worker to go, and what to do `then`. It stays in the roster until its stream ends.
void Cluster::Dismiss(Member& member, const absl::Status& why, rank::Dismiss::Then then) {
  if (member.dismissed_at) return;
  Unseat(member, why, /*lasting=*/then == rank::Dismiss::EXIT);
  directory_.Forget(member.id);
  member.dismissed_at = clock_.now;
  rank::CoordinatorMessage message;
  message.mutable_dismiss()->set_error(why.message());
  message.mutable_dismiss()->set_then(then);
  member.Send(std::move(message));
}

// Closes a worker's stream and destroys `member`. If the worker is alive, it attaches again as a
// spare.
void Cluster::Fence(Member& member, const absl::Status& why) {
  if (!member.dismissed_at) Unseat(member, why, /*lasting=*/false);
  directory_.Forget(member.id);
  member.link.close();
  roster_.Remove(member.id);
}

void Cluster::Tick() {
  const bool sends_heartbeats = clock_.now >= next_heartbeat_;
  if (sends_heartbeats) {
    next_heartbeat_ = clock_.now + options_.timeouts.heartbeat / kHeartbeatsPerTimeout;
  }
  for (auto it = roster_.begin(); it != roster_.end();) {
    Member& member = it->second;
    ++it;  // CheckDeadlines may remove the member.
    if (sends_heartbeats) {
      rank::CoordinatorMessage message;
      message.mutable_heartbeat();
      member.Send(std::move(message));
    }
    CheckDeadlines(member);
  }
  for (Group& group : groups_) {
    if (Member* hung = group.SwitchOffHungFeature()) {
      Dismiss(*hung, absl::UnavailableError("it is stuck in its self-check"),
              rank::Dismiss::RESTART);
    }
  }
  dispatcher_.ReviewQueues();
  Reconcile();
}

void Cluster::CheckDeadlines(Member& member) {
  if (clock_.now - member.last_heard > options_.timeouts.heartbeat ||
      (member.dismissed_at && clock_.now - *member.dismissed_at > kMaxTimeToExit)) {
    Fence(member, absl::UnavailableError(absl::StrCat(
                      "it has been silent for ", absl::FormatDuration(options_.timeouts.heartbeat),
                      " (--heartbeat-timeout), and is fenced off")));
  } else if (member.abort_deadline && clock_.now > *member.abort_deadline) {
    Dismiss(member, absl::UnavailableError("it is stuck: it did not leave an epoch that had ended"),
            rank::Dismiss::RESTART);
  } else if (member.loading() && !reloader_.holds_seats() &&
             clock_.now - member.seated_at > options_.timeouts.load) {
    Dismiss(member,
            absl::UnavailableError(absl::StrCat("it has been loading for ",
                                                absl::FormatDuration(options_.timeouts.load),
                                                " (--load-timeout)")),
            rank::Dismiss::RESTART);
  }
}

// Does all that the present state calls for: verifies workers, advances groups and any reload,
// seats spares, lets leaving workers go, changes sizes, and places requests. It runs after every
// event that is not routine.
void Cluster::Reconcile() {
  if (state_ == State::kClosing) return;
  VerifyWeights();
  for (Group& group : groups_) group.Advance();
  reloader_.Advance();
  if (clock_.now >= first_seating_) PlaceWorkers(roster_, groups_, options_, clock_.now);
  for (auto& [id, member] : roster_) {
    if (member.serves_until && !member.dismissed_at) LetGo(member);
  }
  AdjustSizes();
  for (auto& [id, member] : roster_) {
    if (member.queued && !reloader_.holds_seats()) member.SendQueued(HostRanksOf(member));
  }
  UpdateReadiness();
  reloader_.ReportEnd();
  if (dispatcher_.unplaced_requests() > 0) {
    if (const absl::Status status = CheckRecoveryTimeout(); !status.ok())
      dispatcher_.FailUnplaced(status);
  }
  dispatcher_.PlaceRequests();
  if (state_ == State::kStopping) AdvanceStop();
}

// Returns the Seat.host_ranks of a member. Each GPU rank pins its share of its host's memory, so
// all the workers there count, whichever groups they are in.
int Cluster::HostRanksOf(const Member& member) const {
  const int ranks = options_.HostRanks({member.size, resizer_.target().groups});
  if (!member.prepared->accelerated()) return ranks;
  const auto shares_host = [&](const auto& entry) { return entry.second.host() == member.host(); };
  return std::max(ranks, static_cast<int>(std::ranges::count_if(roster_, shares_host)));
}

void Cluster::VerifyWeights() {
  for (auto& [id, member] : roster_) {
    if (member.dismissed_at) continue;
    if (!member.verified) member.idle_since = clock_.now;
    const absl::Status status = roster_.Verify(member, reloader_.serves_from_hub());
    // Other weights may be the very ones that the cluster is about to take.
    const bool may_check = reloader_.checking() && !member.verified;
    if (!status.ok() && !may_check) Dismiss(member, status, rank::Dismiss::EXIT);
  }
}

// Returns whether the cluster may take its first request.
bool Cluster::CanOpen() const {
  if (!options_.own_spares) return std::ranges::any_of(groups_, &Group::accepts_requests);
  const auto is_spare = [](const auto& entry) { return entry.second.IsSpare(); };
  return std::ranges::all_of(groups_, &Group::accepts_requests) &&
         std::ranges::count_if(roster_, is_spare) >= *options_.own_spares;
}

void Cluster::UpdateReadiness() {
  const bool opens = state_ == State::kStarting && CanOpen();
  if (opens) state_ = State::kOpen;
  const bool accepts = std::ranges::any_of(groups_, &Group::accepts_requests);
  if (AcceptsOrSoonWill()) last_accepting_ = clock_.now;
  // Requests wait for new weights, so a load balancer should keep sending them.
  const bool ready = (accepts || reloader_.reloads_for_update()) && state_ == State::kOpen &&
                     reloader_.CheckAwake().ok();
  if (ready != ready_) {
    ready_ = ready;
    events_.ready(ready);
  }
  if (opens) events_.opened(DescribeCluster(*this));
}

}  // namespace shardwell
