#include "coordinator/cluster/autoscaler.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "coordinator/cluster/placement.h"

namespace shardwell {
namespace {

// A lost worker is restarted, and a lost pod replaced, within about this time.
constexpr absl::Duration kWaitForLostRanks = absl::Minutes(1);

}  // namespace

void Autoscaler::Adjust(Sizes sizes) {
  if (cluster_.options.max_groups == 0) return;
  for (Group& group : std::views::reverse(cluster_.groups)) {
    if (!group.active() || group.vacancies() == 0 || ActiveGroups() <= sizes.groups) continue;
    if (group.prefills()) {
      if (HasLastingVacancy(group)) RefillPrefillGroup(group);
    } else if (group.AnyHolder() == nullptr || group.abandoned()) {
      Remove(group, "its workers have gone");
    } else if (HasLastingVacancy(group)) {
      Remove(group, "no worker has replaced its lost rank");
    }
  }
  for (int groups = ActiveGroups(); groups < cluster_.options.max_groups; ++groups) {
    if (!FormGroup(sizes.ranks)) break;
  }
}

int Autoscaler::ActiveGroups() const {
  return static_cast<int>(std::ranges::count_if(cluster_.groups, &Group::active));
}

bool Autoscaler::HasLastingVacancy(const Group& group) const {
  return cluster_.clock.now - group.incomplete_since() >= kWaitForLostRanks;
}

// As at start-up, memory is not foreseen, and workers span hosts only once they have waited for
// others.
absl::StatusOr<Lineup> Autoscaler::Choose(Members workers, int size) const {
  std::ranges::stable_sort(workers, {}, &Member::suspicion);
  const auto may_span = [this](const Member& worker) {
    return !cluster_.options.single_host_groups && !worker.confined_to_host() &&
           cluster_.clock.now - worker.idle_since >= kWaitBeforeSpanning;
  };
  return Candidates(std::move(workers), cluster_.roster, {.may_span = may_span}).Choose(size);
}

void Autoscaler::Remove(Group& group, std::string_view why) const {
  group.SetFullSize(0);
  cluster_.news(absl::StrCat("group ", group.index(), " is removed, since ", why));
}

void Autoscaler::RefillPrefillGroup(Group& group) const {
  for (Group& donor : std::views::reverse(cluster_.groups)) {
    if (!donor.active() || donor.prefills()) continue;
    Members workers = group.StayingHolders();
    for (const Members& more : {cluster_.roster.Spares(), donor.StayingHolders()}) {
      workers.insert(workers.end(), more.begin(), more.end());
    }
    const absl::StatusOr<Lineup> lineup = Choose(std::move(workers), group.full_size());
    if (!lineup.ok()) continue;
    if (std::ranges::count(lineup->ranks, &donor, &Member::group) > 0) {
      Remove(donor, absl::StrCat("prefill group ", group.index(), " needs its workers"));
    }
    return group.Resize(lineup->ranks);
  }
}

// Forms one more group, with the lowest index that is free. Returns whether it could.
bool Autoscaler::FormGroup(int size) const {
  const bool all_are_whole = std::ranges::all_of(cluster_.groups, [](const Group& group) {
    return group.vacancies() == 0 && group.size() == group.full_size();
  });
  Members spares = cluster_.roster.Spares();
  std::erase_if(spares, [&](const Member* spare) {
    return spare->preloads_for != nullptr ||
           (!all_are_whole && cluster_.clock.now - spare->idle_since < kWaitForLostRanks);
  });
  if (spares.size() < size + cluster_.options.reserved_spares) return false;
  const absl::StatusOr<Lineup> lineup = Choose(std::move(spares), size);
  if (!lineup.ok()) return false;
  if (std::ranges::all_of(cluster_.groups, &Group::active)) add_group_();
  Group& group = *std::ranges::find(cluster_.groups, false, &Group::active);
  group.Resize(lineup->ranks);
  cluster_.news(absl::StrCat("group ", group.index(), " forms from the spares"));
  return true;
}

}  // namespace shardwell
