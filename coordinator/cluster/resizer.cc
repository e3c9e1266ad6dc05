#include "coordinator/cluster/resizer.h"

#include <algorithm>
#include <ranges>
#include <tuple>

#include "base/status.h"

namespace shardwell {
namespace {

// A resize waits this long for a lost worker, or for a long request to end, before it is given up.
constexpr absl::Duration kPatience = absl::Minutes(1);

std::string Describe(Sizes sizes) {
  return absl::StrCat("--tensor-parallel-size ", sizes.ranks, " --data-parallel-size ",
                      sizes.groups);
}

absl::Status Refusal(const auto&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

}  // namespace

absl::Status Resizer::Check(Sizes sizes) const {
  const ClusterOptions& options = cluster_.options;
  if (sizes.ranks < 1 || sizes.groups < 1) {
    return Invalid(Describe(sizes), ": both sizes must be at least 1");
  }
  if (options.check_size) RETURN_IF_ERROR(options.check_size(sizes.ranks));
  if (sizes.ranks < options.min_size) {
    return Invalid("--tensor-parallel-size ", sizes.ranks,
                   " is below the server's --min-tensor-parallel-size ", options.min_size);
  }
  if (sizes.groups <= options.prefill.groups) {
    return Invalid("--data-parallel-size ", sizes.groups,
                   " leaves no group to decode beside the "
                   "server's --prefill-groups ",
                   options.prefill.groups);
  }
  if (going_back()) {
    return Refusal("the last resize was given up, and the cluster is still going back to ",
                   Describe(target_), "; try again when it has");
  }
  if (sizes == target_) return absl::OkStatus();
  if (resizing_) {
    return Refusal("a resize to ", Describe(target_), " is under way; try again when it has ended");
  }
  return CheckWorkers(sizes);
}

// Tries out the choices that the resize would make.
absl::Status Resizer::CheckWorkers(Sizes sizes) const {
  const int64_t needed = TotalRanks(sizes, cluster_.options.prefill);
  const auto workers = std::ranges::count_if(cluster_.roster, [](const auto& entry) {
    return entry.second.verified && !entry.second.serves_until && !entry.second.dismissed_at;
  });
  if (needed > workers) {
    return Refusal(Describe(sizes), " needs ", needed, " workers, and the cluster has ", workers,
                   cluster_.options.own_spares
                       ? "; `serve` has only those that it started, so give it more with --spares"
                       : "; start more with `shardwell worker`");
  }
  const GroupSet kept = GroupsAlreadyAt(sizes);
  int64_t pool_tokens = 0;
  for (const Group* group : kept) pool_tokens = std::max(pool_tokens, group->pool_tokens());
  Candidates candidates = CandidatesFor(nullptr, sizes, kept, &cluster_.forecast);
  size_t formed = kept.size();
  for (int index = 0; index < sizes.groups; ++index) {
    if (index < cluster_.groups.size() && kept.contains(&cluster_.groups[index])) continue;
    const absl::StatusOr<Lineup> lineup = candidates.Choose(cluster_.options.RanksOf(index, sizes));
    if (!lineup.ok()) {
      return Refusal(
          Describe(sizes), ": the workers' ",
          absl::IsResourceExhausted(lineup.status()) ? "memory allows " : "kinds and hosts allow ",
          formed, " of the ", sizes.groups, " groups: ", lineup.status().message());
    }
    pool_tokens = std::max(pool_tokens, lineup->pool_tokens);
    candidates.Reserve(*lineup);
    ++formed;
  }
  return Annotate(CheckRequestsFit(pool_tokens), Describe(sizes));
}

absl::Status Resizer::CheckRequestsFit(int64_t pool_tokens) const {
  const int64_t longest = cluster_.dispatcher.LongestRequest();
  if (longest <= pool_tokens) return absl::OkStatus();
  return Refusal("an open request may take ", longest, " tokens, and the new KV pool holds ",
                 pool_tokens, "; try again when it has ended");
}

// Returns the groups that a resize to `sizes` can leave as they are.
Resizer::GroupSet Resizer::GroupsAlreadyAt(Sizes sizes) const {
  GroupSet groups;
  for (const Group& group : cluster_.groups) {
    const int ranks = cluster_.options.RanksOf(group.index(), sizes);
    if (group.index() < sizes.groups && group.full_size() == ranks && group.size() == ranks &&
        group.accepts_requests()) {
      groups.insert(&group);
    }
  }
  return groups;
}

// Returns the workers that `group` may take. If it is null, they are those of all groups to come.
Candidates Resizer::CandidatesFor(const Group* group, Sizes sizes, const GroupSet& reached,
                                  const MemoryForecast* forecast) const {
  Members workers = cluster_.roster.Spares();
  for (const Group& other : std::views::reverse(cluster_.groups)) {
    if (reached.contains(&other)) continue;
    for (Member* member : other.HoldersAndSuccessors()) {
      if (!member->serves_until) workers.push_back(member);
    }
  }
  std::ranges::stable_sort(workers, {}, [group](const Member* worker) {
    const Group* from = worker->group;
    if (from == nullptr) return std::tuple(1, worker->preloads_for != group, worker->suspicion);
    return std::tuple(from == group ? 0 : 2, from->epoch() != nullptr, 0);
  });
  const auto may_span = [&options = cluster_.options](const Member& worker) {
    return !options.single_host_groups && !worker.confined_to_host();
  };
  return {std::move(workers), cluster_.roster, {sizes.groups, may_span, forecast}};
}

void Resizer::Begin(Sizes sizes) {
  failure_.clear();
  if (sizes == target_) return;
  cluster_.news("resizing to " + Describe(sizes));
  for (const Group& group : cluster_.groups) {
    if (group.epoch() == nullptr) continue;
    old_pool_tokens_ = std::max(old_pool_tokens_.value_or(0), group.pool_tokens());
  }
  SetTarget(sizes);
}

void Resizer::GiveUp(const absl::Status& why) {
  if (!resizing_ || going_back()) return;
  failure_ = absl::StrCat("the resize to ", Describe(target_), " was given up: ", why.message());
  cluster_.news(absl::StrCat(failure_, "; going back to ", Describe(settled_)));
  SetTarget(settled_);
}

void Resizer::SetTarget(Sizes sizes) {
  target_ = sizes;
  resizing_ = true;
  reached_ = GroupsAlreadyAt(sizes);
  stepped_at_ = cluster_.clock.now;
  blocked_since_.reset();
}

void Resizer::Advance() {
  const absl::Time now = cluster_.clock.now;
  const Timeouts& timeouts = cluster_.options.timeouts;
  while (resizing_) {
    const absl::StatusOr<bool> stepped = Step();
    if (stepped.ok()) blocked_since_.reset();
    if (stepped.value_or(false)) {
      stepped_at_ = now;
      continue;
    }
    if (!stepped.ok() && !blocked_since_) blocked_since_ = now;
    if (going_back()) return;
    if (blocked_since_ && now - *blocked_since_ > kPatience) {
      GiveUp(stepped.status());
    } else if (now - stepped_at_ > timeouts.load + timeouts.step + kPatience) {
      GiveUp(Refusal("its ranks keep failing to load or to join"));
    } else {
      return;
    }
  }
}

absl::StatusOr<bool> Resizer::Step() {
  std::vector<Group*> ahead;
  for (Group& group : cluster_.groups) {
    const bool reached = reached_.contains(&group);
    if (reached && group.cannot_start() && !going_back()) {
      GiveUp(Refusal("group ", group.index(), " cannot start: ", group.last_failure()));
      return true;
    }
    if (!reached && group.index() < target_.groups) ahead.push_back(&group);
  }
  const auto is_serving = [](const Group* group) { return group->epoch() != nullptr; };
  for (Group* group : ahead) {
    if (!is_serving(group) && Reach(*group, /*may_pause=*/false).value_or(false)) return true;
  }
  ASSIGN_OR_RETURN(const bool ready, ReachedGroupsAreReady());
  if (!ready) return false;
  if (ahead.empty()) return RemoveLeftoverGroup();
  const auto serving = std::ranges::find_if(ahead, is_serving);
  return Reach(serving != ahead.end() ? **serving : *ahead.front(), /*may_pause=*/true);
}

absl::StatusOr<bool> Resizer::ReachedGroupsAreReady() const {
  bool ready = true;
  for (const Group& group : cluster_.groups) {
    if (!reached_.contains(&group) || group.accepts_requests()) continue;
    if (!going_back() && !group.starting()) {
      return Refusal("group ", group.index(), " has lost a rank, and no worker has replaced it");
    }
    // Going back waits only for a planned reload, which is sure to end.
    if (!going_back() || group.reloading_by_plan()) ready = false;
  }
  return ready;
}

// Returns the most tokens of one sequence that any reached group holds, if any is ready.
std::optional<int64_t> Resizer::ReachedPoolTokens() const {
  std::optional<int64_t> most;
  for (const Group* group : reached_) {
    if (group->epoch() != nullptr) most = std::max(most.value_or(0), group->pool_tokens());
  }
  return most;
}

absl::StatusOr<Lineup> Resizer::LineupFor(const Group& group) const {
  const int ranks = cluster_.options.RanksOf(group.index(), target_);
  auto lineup = CandidatesFor(&group, target_, reached_, &cluster_.forecast).Choose(ranks);
  if (lineup.ok() || !going_back()) return lineup;
  // The old sizes have run, whatever the forecast says of them.
  return CandidatesFor(&group, target_, reached_, nullptr).Choose(ranks);
}

// Takes the next step in giving `group` the new size. Unless `may_pause` is set, that step stops no
// group that is serving.
absl::StatusOr<bool> Resizer::Reach(Group& group, bool may_pause) {
  const absl::StatusOr<Lineup> lineup = LineupFor(group);
  if (!lineup.ok()) {
    if (!going_back()) return Annotate(lineup.status(), absl::StrCat("group ", group.index()));
    group.SetFullSize(cluster_.options.RanksOf(group.index(), target_));
    reached_.insert(&group);
    return true;
  }
  const auto is_elsewhere = [&](const Member* m) { return m->group && m->group != &group; };
  const auto borrowed = std::ranges::find_if(lineup->ranks, is_elsewhere);
  Group* donor = borrowed != lineup->ranks.end() ? (*borrowed)->group : nullptr;
  if ((donor != nullptr ? *donor : group).epoch() != nullptr) {
    if (!may_pause) return false;
    if (!going_back()) {
      RETURN_IF_ERROR(CheckRequestsFit(ReachedPoolTokens().value_or(lineup->pool_tokens)));
    }
  }
  if (donor != nullptr) {
    donor->SetFullSize(0);
    return true;
  }
  if (!going_back() && !PreloadNewcomers(group, *lineup)) return false;
  group.Resize(lineup->ranks);
  reached_.insert(&group);
  return true;
}

// Removes the last group that the new sizes have no place for, or else ends the resize.
absl::StatusOr<bool> Resizer::RemoveLeftoverGroup() {
  const auto is_left_over = [this](const Group& g) {
    return g.active() && g.index() >= target_.groups;
  };
  const auto groups = std::views::reverse(cluster_.groups);
  const auto leftover = std::ranges::find_if(groups, is_left_over);
  const absl::Status fit =
      going_back() ? absl::OkStatus() : CheckRequestsFit(ReachedPoolTokens().value_or(0));
  if (leftover != groups.end()) {
    RETURN_IF_ERROR(fit);
    leftover->SetFullSize(0);
  } else if (!fit.ok()) {
    // The pools have turned out smaller than their forecast, and the request has nowhere to run.
    GiveUp(fit);
  } else {
    Finish();
  }
  return true;
}

void Resizer::Finish() {
  cluster_.news("the cluster now has " + Describe(target_));
  settled_ = target_;
  resizing_ = false;
  old_pool_tokens_.reset();
  for (Member* spare : cluster_.roster.Spares()) {
    if (spare->preloads_for != nullptr) spare->QueueUnload();
  }
}

}  // namespace shardwell
