#include "coordinator/cluster/elasticity.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "coordinator/cluster/placement.h"

namespace shardwell {
namespace {

// A leaving rank is waited for this long, since the others of its host may be about to leave too.
constexpr absl::Duration kWaitForMoreToLeave = absl::Seconds(1);
// Spares wait for more workers before they form a group below its size. For a group that has never
// served, they wait for the grow delay, and at least for the first of these.
constexpr absl::Duration kMinWaitAtStart = absl::Seconds(10);
constexpr absl::Duration kWaitAfterLoss = absl::Seconds(5);
// A group that shrinks within this many grow delays of growing has its delay doubled.
constexpr int kDelaysToHold = 10;
constexpr int kMaxDoublings = 5;

}  // namespace

absl::Status Elasticity::ObstacleOf(const Group& group) const {
  const auto it = histories_.find(group.index());
  return it == histories_.end() ? absl::OkStatus() : it->second.obstacle;
}

// Returns the spares that have been idle for `waited`, and have the group's device if it has ranks.
Members Elasticity::SparesFor(const Group& group, absl::Duration waited) const {
  Members spares = cluster_.roster.Spares();
  const Member* holder = group.AnyHolder();
  std::erase_if(spares, [&](const Member* spare) {
    return cluster_.clock.now - spare->idle_since < waited ||
           (holder != nullptr && spare->prepared->device() != holder->prepared->device());
  });
  std::ranges::stable_sort(spares, {}, [&](const Member* spare) {
    return std::pair(spare->preloads_for != &group, spare->suspicion);
  });
  return spares;
}

void Elasticity::NoteObstacle(const Group& group, std::string_view change,
                              const absl::Status& why) {
  if (!absl::IsResourceExhausted(why)) return;
  histories_[group.index()].obstacle =
      absl::ResourceExhaustedError(absl::StrCat("the group cannot ", change, ": ", why.message()));
}

Candidates Elasticity::CandidatesFor(const Group& group, Members workers,
                                     const MemoryForecast* forecast) const {
  // A group of one rank has made no use of NCCL, and so is no more bound to a host than an empty
  // one.
  const auto may_span = [&group, &options = cluster_.options](const Member& worker) {
    return !options.single_host_groups && !worker.confined_to_host() &&
           (group.AnyHolder() == nullptr || group.size() == 1 ||
            group.MayTakeFromOtherHosts(worker));
  };
  return {std::move(workers), cluster_.roster, {groups_, may_span, forecast}};
}

absl::StatusOr<Lineup> Elasticity::ChooseLargest(const Group& group, Members workers, int least,
                                                 int most) const {
  if (least > most || workers.size() < least) return absl::NotFoundError("too few workers");
  return CandidatesFor(group, std::move(workers), &cluster_.forecast).ChooseLargest(least, most);
}

// Returns the largest lineup above the group's size. The forecast is stricter than start-up is, so
// it does not keep a group from a full size at which it has served.
absl::StatusOr<Lineup> Elasticity::ChooseLarger(const Group& group, Members workers) const {
  const int full_size = group.full_size();
  if (group.size() == full_size) return absl::NotFoundError("it has its full size");
  const int least = cluster_.options.min_size > 0 ? group.size() + 1 : full_size;
  absl::StatusOr<Lineup> foreseen = ChooseLargest(group, workers, least, full_size);
  const std::optional<int64_t> proven = group.ProvenMemory();
  if (!proven || (foreseen.ok() && foreseen->size() == full_size)) return foreseen;
  std::erase_if(workers, [&](const Member* worker) {
    return worker->LacksMemoryFor(full_size, cluster_.clock.now) ||
           (worker->prepared->accelerated() && worker->prepared->memory_bytes() < *proven);
  });
  absl::StatusOr<Lineup> whole =
      CandidatesFor(group, std::move(workers), nullptr).Choose(full_size);
  if (!whole.ok()) return foreseen;
  // CPU ranks that are short of memory have no room for the slices of two sizes.
  whole->may_preload = whole->ranks[0]->prepared->accelerated();
  return whole;
}

void Elasticity::Shrink(int groups, bool draining) {
  groups_ = groups;
  spares_are_reserved_ = false;
  for (auto& [index, history] : histories_) history.obstacle = absl::OkStatus();
  if (cluster_.options.min_size == 0) {
    for (Group& group : cluster_.groups) {
      if (group.size() < group.full_size() && group.cannot_start()) group.WaitAtFullSize();
    }
    return;
  }
  for (Group& group : cluster_.groups) {
    if (group.AnyHolder() != nullptr && MustShrink(group, draining)) ShrinkGroup(group);
  }
  for (Group& group : cluster_.groups) {
    if (group.active() && group.AnyHolder() == nullptr) FormBelowSize(group);
  }
}

bool Elasticity::MustShrink(const Group& group, bool draining) const {
  if (group.vacancies() > 0 || group.cannot_start()) return true;
  return std::ranges::any_of(group.seats(), [&](const Group::Seat& seat) {
    if (draining || !seat.holder->serves_until || seat.successor != nullptr) return false;
    const absl::Time asked_at = *seat.holder->serves_until - cluster_.options.timeouts.shutdown;
    return cluster_.clock.now - asked_at >= kWaitForMoreToLeave;
  });
}

void Elasticity::ShrinkGroup(Group& group) {
  Members workers = group.HoldersAndSuccessors();
  std::erase_if(workers, [](const Member* member) { return member->serves_until.has_value(); });
  const absl::Time now = cluster_.clock.now;
  const bool stranded = IsStranded(group, now);
  const Members spares =
      stranded ? cluster_.roster.Spares() : SparesFor(group, absl::ZeroDuration());
  workers.insert(workers.end(), spares.begin(), spares.end());
  for (const Group& other : cluster_.groups) {
    if (!stranded || &other == &group || !IsStranded(other, now)) continue;
    const Members holders = other.StayingHolders();
    workers.insert(workers.end(), holders.begin(), holders.end());
  }
  const absl::StatusOr<Lineup> lineup =
      group.cannot_start()
          ? ChooseAnotherSize(group, std::move(workers))
          : ChooseLargest(group, std::move(workers), cluster_.options.min_size, group.size());
  NoteObstacle(group, "shrink", lineup.status());
  if (!lineup.ok()) return;
  const bool shrinks = lineup->size() < group.size();
  if (shrinks) NoteShrink(group);
  Announce(group, shrinks ? "shrinks to" : "forms with", *lineup);
  for (Member* member : lineup->ranks) {
    if (member->group != nullptr && member->group != &group) member->group->Remove(*member);
  }
  group.Reform(lineup->ranks, Group::Change::kForced);
}

// Returns a lineup for a group that cannot start. The cause may be one rank, or else the size,
// since joining takes memory too. So a larger size is tried once there is no smaller one.
absl::StatusOr<Lineup> Elasticity::ChooseAnotherSize(const Group& group, Members workers) const {
  Members trusted = workers;
  std::erase(trusted, group.MostSuspectedHolder());
  absl::StatusOr<Lineup> smaller =
      ChooseLargest(group, std::move(trusted), cluster_.options.min_size, group.size() - 1);
  if (smaller.ok()) return smaller;
  return ChooseLarger(group, std::move(workers));
}

void Elasticity::Announce(const Group& group, std::string_view change, const Lineup& lineup) const {
  cluster_.news(absl::StrCat("group ", group.index(), " ", change, " ", lineup.size(), " of its ",
                             group.full_size(), " ranks"));
}

void Elasticity::NoteShrink(const Group& group) {
  History& history = histories_[group.index()];
  if (!history.grown_at) return;
  const absl::Duration held = cluster_.clock.now - *history.grown_at;
  const bool relapses = held < kDelaysToHold * cluster_.options.timeouts.grow_delay;
  history.doublings = relapses ? std::min(history.doublings + 1, kMaxDoublings) : 0;
  history.grown_at.reset();
}

void Elasticity::FormBelowSize(Group& group) {
  const ClusterOptions& options = cluster_.options;
  const auto choose = [&](absl::Duration waited) {
    return ChooseLargest(group, SparesFor(group, waited), options.min_size, group.full_size());
  };
  const absl::StatusOr<Lineup> lineup = choose(absl::ZeroDuration());
  NoteObstacle(group, "shrink", lineup.status());
  if (!lineup.ok()) return;
  const absl::Duration wait =
      group.has_served() ? kWaitAfterLoss : std::max(options.timeouts.grow_delay, kMinWaitAtStart);
  if (!choose(wait).ok()) {
    spares_are_reserved_ = true;
    return;
  }
  Announce(group, "forms with", *lineup);
  group.Reform(lineup->ranks, Group::Change::kForced);
}

void Elasticity::Grow(int groups) {
  groups_ = groups;
  std::vector<Group*> shrunk;
  bool another_is_starting = false;
  for (Group& group : cluster_.groups) {
    // A group that keeps failing to start would hold up the others for ever.
    another_is_starting |= group.starting() && group.MostSuspectedHolder() == nullptr;
    if (group.size() < group.full_size() && group.accepts_requests()) shrunk.push_back(&group);
    // A growth counts from when the group is ready.
    std::optional<absl::Time>& grown_at = histories_[group.index()].grown_at;
    if (grown_at && group.changing_size()) grown_at = cluster_.clock.now;
  }
  if (another_is_starting || spares_are_reserved_) return;
  std::ranges::stable_sort(shrunk, {}, &Group::size);
  for (Group* group : shrunk) {
    if (GrowGroup(*group)) return;
  }
}

// Returns whether the group has grown, or its newcomers are loading.
bool Elasticity::GrowGroup(Group& group) {
  if (std::ranges::any_of(group.seats(), &Group::Seat::successor)) return false;
  const auto choose = [&](absl::Duration waited) {
    Members workers = group.StayingHolders();
    const Members spares = SparesFor(group, waited);
    workers.insert(workers.end(), spares.begin(), spares.end());
    return ChooseLarger(group, std::move(workers));
  };
  History& history = histories_[group.index()];
  const absl::Duration delay = cluster_.options.timeouts.grow_delay * (1 << history.doublings);
  const absl::StatusOr<Lineup> lineup = choose(delay);
  NoteObstacle(group, "grow", lineup.status());
  if (!lineup.ok()) return false;
  // Workers that returned a little later are waited for, so that the group reloads only once.
  const absl::StatusOr<Lineup> with_all = choose(absl::ZeroDuration());
  if (with_all.ok() && with_all->size() > lineup->size() && !choose(2 * delay).ok()) return true;
  // A newcomer with less memory may make the pool smaller, and no open request must outgrow it.
  if (lineup->pool_tokens < std::min(group.pool_tokens(), cluster_.dispatcher.LongestRequest())) {
    return false;
  }
  if (!PreloadNewcomers(group, *lineup)) return true;
  Announce(group, "grows to", *lineup);
  group.Reform(lineup->ranks, Group::Change::kPlanned);
  history.grown_at = cluster_.clock.now;
  return true;
}

}  // namespace shardwell
