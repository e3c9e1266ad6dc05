#include "coordinator/cluster/autoscaler.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <set>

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
    if (!group.active() || group.vacancies() == 0) continue;
    const int extra = ActiveGroups() - sizes.groups;
    if (extra <= 0) break;
    if (group.prefills()) {
      if (HasLastingVacancy(group)) RefillPrefillGroup(group, extra);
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

// It may take the ranks of as many groups as are `extra`, and takes them from the last.
void Autoscaler::RefillPrefillGroup(Group& group, int extra) const {
  Members workers = group.StayingHolders();
  std::ranges::copy(cluster_.roster.Spares(), std::back_inserter(workers));
  for (const Group& other : std::views::reverse(cluster_.groups)) {
    if (!other.prefills()) std::ranges::copy(other.StayingHolders(), std::back_inserter(workers));
  }
  // The first workers that suffice disturb the fewest groups.
  for (int count = group.full_size(); count <= std::ssize(workers); ++count) {
    const absl::StatusOr<Lineup> lineup =
        Choose(Members(workers.begin(), workers.begin() + count), group.full_size());
    if (!lineup.ok()) continue;
    std::set<int> donors;
    for (const Member* member : lineup->ranks) {
      if (member->group != nullptr && member->group != &group)
        donors.insert(member->group->index());
    }
    if (std::ssize(donors) > extra) return;
    for (const int donor : donors) {
      Remove(cluster_.groups[donor],
             absl::StrCat("prefill group ", group.index(), " needs its workers"));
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
