#include "coordinator/cluster/reloader.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace shardwell {
namespace {

// Returns the members that have not been dismissed. Fencing one of them leaves the others valid.
Members Attached(Roster& roster) {
  Members members;
  for (auto& [id, member] : roster) {
    if (!member.dismissed_at) members.push_back(&member);
  }
  return members;
}

absl::Status Overdue(std::string_view what, absl::Duration limit, std::string_view flag) {
  return absl::DeadlineExceededError(
      absl::StrCat(what, " in ", absl::FormatDuration(limit), " (", flag, ")"));
}

}  // namespace

Reloader::Reloader(ClusterParts cluster, std::function<void(Member&)> fence)
    : cluster_(std::move(cluster)),
      fence_(std::move(fence)),
      assignment_(cluster_.options.assignment),
      check_(cluster_.roster) {}

absl::Status Reloader::CheckIdle() const {
  if (stage_ == Stage::kIdle) return absl::OkStatus();
  std::string_view doing = stage_ == Stage::kWaking ? "waking up" : "falling asleep";
  if (updating()) doing = "updating its weights";
  return absl::FailedPreconditionError(
      absl::StrCat("the server is ", doing, "; try again when it has done so"));
}

absl::Status Reloader::CheckAwake() const {
  if (!asleep_ && stage_ != Stage::kFinishing) return absl::OkStatus();
  return absl::UnavailableError("the server is asleep; wake it with POST /wake_up");
}

rank::Assign Reloader::NewAssignment() const {
  rank::Assign assignment = assignment_;
  assignment.set_model(new_weights_.model);
  assignment.set_revision(new_weights_.revision);
  assignment.clear_dummy_weights();
  return assignment;
}

// If the old files have been deleted, and no worker is left, only one that is given the new files
// can prepare, and so check them.
rank::Assign Reloader::AssignmentOfNewcomer() const {
  const std::optional<Roster::Setback>& setback = cluster_.roster.last_setback();
  const bool all_are_refused = setback && setback->refusing && !cluster_.roster.HasVerifiedWorker();
  return checking() && all_are_refused && !serves_from_hub() ? NewAssignment() : assignment_;
}

void Reloader::UpdateWeights(NewWeights weights, Done done) {
  new_weights_ = std::move(weights);
  done_ = std::move(done);
  cluster_.news(absl::StrCat("checking the weights of version ", Printable(new_weights_.version),
                             ", in ", Printable(new_weights_.model)));
  cluster_.dispatcher.Pause();
  check_.Begin(new_weights_.model, new_weights_.revision);
  Enter(Stage::kChecking);
}

void Reloader::Sleep(Done done) {
  done_ = std::move(done);
  if (!asleep_) Enter(Stage::kFinishing);
}

void Reloader::WakeUp(Done done) {
  done_ = std::move(done);
  if (!asleep_) return;
  asleep_ = false;
  cluster_.dispatcher.Pause();
  ReloadGroups();
  Enter(Stage::kWaking);
}

void Reloader::Enter(Stage stage) {
  stage_ = stage;
  stage_since_ = cluster_.clock.now;
  last_starting_ = cluster_.clock.now;
  load_failure_ = absl::OkStatus();
}

void Reloader::Finish(const absl::Status& status) {
  outcome_.Update(status);
  if (!outcome_.ok()) cluster_.news(std::string(outcome_.message()));
  Enter(Stage::kIdle);
  cluster_.dispatcher.Resume();
}

void Reloader::ReportEnd() {
  if (stage_ != Stage::kIdle || done_ == nullptr) return;
  Done done = std::exchange(done_, nullptr);
  done(std::exchange(outcome_, absl::OkStatus()));
}

void Reloader::Abandon(const absl::Status& why) {
  if (stage_ != Stage::kIdle) Finish(why);
  ReportEnd();
}

bool Reloader::OnMessage(Member& member, const rank::WorkerMessage& message) {
  if (message.has_weights_checked()) {
    check_.OnChecked(member, message.weights_checked());
    return true;
  }
  if (message.has_fingerprint() && message.fingerprint().check() != member.weights_check) {
    check_.OnFingerprint(member, message.fingerprint());
    return true;
  }
  if (message.has_unloaded()) {
    const auto it = unloaded_.find(member.id);
    if (it != unloaded_.end() && message.unloaded().ticket() == sleeps_) it->second = true;
    return true;
  }
  // A load that fails in these two stages says nothing against its worker.
  const rank::Failure& failure = message.failure();
  if ((stage_ != Stage::kSwitching && stage_ != Stage::kWaking) || member.group == nullptr ||
      failure.ticket() != member.ticket || failure.kind() == rank::Failure::BROKEN) {
    return false;
  }
  // A worker that has never had a rank of this size may simply be too small for one.
  if (failure.kind() == rank::Failure::OUT_OF_MEMORY && member.last_loaded_size != member.size) {
    return false;
  }
  load_failure_.Update(absl::FailedPreconditionError(
      absl::StrCat(member.Name(), ": ", Printable(failure.message()))));
  return true;
}

void Reloader::Advance() {
  if (stage_ == Stage::kChecking) AdvanceCheck();
  if (stage_ == Stage::kSwitching) {
    const absl::StatusOr<bool> ready = GroupsAreReady();
    if (!ready.ok()) GoBack(ready.status());
    if (ready.value_or(false)) Commit();
  }
  ReleaseHashing();
  if (stage_ == Stage::kGoingBack && GroupsAreReady().value_or(true)) Finish(outcome_);

  if (stage_ == Stage::kFinishing && IsQuiet()) FallAsleep();
  if (stage_ == Stage::kWaking) {
    const absl::StatusOr<bool> ready = GroupsAreReady();
    if (!ready.ok()) {
      outcome_ = Annotate(ready.status(), "the server cannot wake up, and stays asleep");
      FallAsleep();
    } else if (*ready) {
      cluster_.news("awake");
      Finish(absl::OkStatus());
    }
  }
  if (!asleep_) return;
  const bool all_unloaded = UnloadWorkers();
  if (stage_ != Stage::kUnloading) return;
  const absl::Duration limit = cluster_.options.timeouts.load;
  if (all_unloaded) {
    cluster_.news("asleep: the workers have freed their memory");
    Finish(absl::OkStatus());
  } else if (cluster_.clock.now - stage_since_ > limit) {
    Finish(Overdue("the server is asleep, but a worker has not freed its memory", limit,
                   "--load-timeout"));
  }
}

void Reloader::ReloadGroups() {
  for (Group& group : cluster_.groups) group.Reload();
}

// Returns whether some group is ready, and no other is still reloading. A group that has lost a
// rank is not waited for. An error means that waiting is of no use.
absl::StatusOr<bool> Reloader::GroupsAreReady() {
  RETURN_IF_ERROR(load_failure_);
  const Groups& groups = cluster_.groups;
  if (const auto it = std::ranges::find_if(groups, &Group::cannot_start); it != groups.end()) {
    return absl::FailedPreconditionError(
        absl::StrCat("group ", it->index(), " cannot start: ", it->last_failure()));
  }
  if (std::ranges::any_of(groups, &Group::accepts_requests) &&
      std::ranges::none_of(groups, &Group::reloading_by_plan)) {
    return true;
  }
  const absl::Time now = cluster_.clock.now;
  const Timeouts& timeouts = cluster_.options.timeouts;
  if (std::ranges::any_of(groups, &Group::starting)) last_starting_ = now;
  if (now - last_starting_ > timeouts.recovery) {
    return Overdue("no group has had all its ranks", timeouts.recovery, "--recovery-timeout");
  }
  if (const absl::Duration limit = timeouts.load + timeouts.step; now - stage_since_ > limit) {
    return Overdue("the ranks have not started", limit, "--load-timeout and --step-timeout");
  }
  return false;
}

void Reloader::AdvanceCheck() {
  absl::StatusOr<bool> passed = check_.Advance();
  const absl::Duration limit = cluster_.options.timeouts.load;
  if (passed.value_or(false)) {
    // However long the open requests take, a worker that comes meanwhile gets its full time.
    stage_since_ = cluster_.clock.now;
    FailStrandedRequests();
    if (!cluster_.dispatcher.has_unpaused_requests()) Switch();
    return;
  }
  if (passed.ok() && cluster_.clock.now - stage_since_ > limit) {
    passed = Overdue("the workers have not checked them", limit, "--load-timeout");
  }
  if (passed.ok()) return;
  check_.Close();
  Finish(Annotate(passed.status(), "the new weights are refused, and the old ones stay"));
}

// Fails the open requests if no group can ever go on with them, since they would only hold up the
// update that mends the cluster.
void Reloader::FailStrandedRequests() {
  const auto has_ranks = [](const Group& g) { return g.epoch() != nullptr || g.starting(); };
  if (std::ranges::any_of(cluster_.groups, has_ranks) || !check_.OldFilesAreGone()) return;
  cluster_.dispatcher.FailUnplaced(absl::UnavailableError(
      "a rank was lost, and the files of the weights that the request began on have changed; send "
      "it again to use the new weights"));
}

// A worker that has not checked the weights has no rank and no seat. It is fenced off so that its
// next Welcome names them.
void Reloader::Switch() {
  const bool can_go_back = !check_.OldFilesChanged();
  const rank::Assign old_assignment = std::exchange(assignment_, NewAssignment());
  ReloadGroups();
  std::optional<Roster::ReferenceWeights> reference;
  for (Member* member : Attached(cluster_.roster)) {
    if (!check_.Adopt(*member)) {
      fence_(*member);
    } else if (!reference) {
      reference = {member->Name(), member->prepared->files(), member->fingerprint};
    }
  }
  old_weights_ = {old_assignment, cluster_.roster.ReplaceWeights(std::move(reference))};
  cluster_.roster.KeepWeights();
  if (!can_go_back) old_weights_.reset();
  holds_hashing_ = true;
  if (asleep_) return Commit();
  Enter(Stage::kSwitching);
}

// Hashing would slow the load, so it waits for its end, unless a worker has come with other files.
void Reloader::ReleaseHashing() {
  const auto awaits_hash = [](const Member* m) { return m->prepared && !m->verified; };
  if (!holds_hashing_) return;
  if (stage_ == Stage::kSwitching && std::ranges::none_of(Attached(cluster_.roster), awaits_hash))
    return;
  holds_hashing_ = false;
  check_.Close();
}

void Reloader::Commit() {
  version_ = new_weights_.version;
  cluster_.news(absl::StrCat("the weights are now version ", Printable(version_)));
  Finish(absl::OkStatus());
}

// No request has seen the new weights. If the old ones are gone, the workers can only start over
// with whatever the new checkpoint holds by now.
void Reloader::GoBack(const absl::Status& why) {
  if (old_weights_) {
    outcome_ = Annotate(why, "the new weights did not load, and the old ones stay");
    assignment_ = old_weights_->assignment;
  } else {
    outcome_ = Annotate(why,
                        "the new weights did not load, and the files of the old ones have changed, "
                        "so the workers keep trying the new ones");
    version_ = new_weights_.version;
  }
  ReloadGroups();
  for (Member* member : Attached(cluster_.roster)) fence_(*member);
  cluster_.roster.ReplaceWeights(old_weights_ ? old_weights_->reference : std::nullopt);
  Enter(Stage::kGoingBack);
}

// Returns whether no request is open, and the last blocks have been copied out of the pools.
bool Reloader::IsQuiet() const {
  const auto is_idle = [](const Group& g) { return g.epoch() == nullptr || g.scheduler().idle(); };
  return !cluster_.dispatcher.has_unpaused_requests() &&
         std::ranges::all_of(cluster_.groups, is_idle);
}

void Reloader::FallAsleep() {
  asleep_ = true;
  ++sleeps_;
  unloaded_.clear();
  cluster_.dispatcher.FailAll(CheckAwake());
  ReloadGroups();
  Enter(Stage::kUnloading);
}

// Tells each worker to unload, once. That includes those that attach during the sleep, since they
// open their devices to prepare. Returns whether all have done so.
bool Reloader::UnloadWorkers() {
  bool all_unloaded = true;
  for (Member* member : Attached(cluster_.roster)) {
    if (!member->prepared) continue;
    const auto [entry, is_new] = unloaded_.emplace(member->id, false);
    all_unloaded &= entry->second;
    if (!is_new) continue;
    member->held = {};
    rank::CoordinatorMessage message;
    message.mutable_unload()->set_ticket(sleeps_);
    member->Send(std::move(message));
  }
  return all_unloaded;
}

}  // namespace shardwell
