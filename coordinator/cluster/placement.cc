#include "coordinator/cluster/placement.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <vector>

namespace shardwell {
namespace {

// A group keeps a vacancy for this long before it is formed anew. A supervisor restarts a lost rank
// well within this time.
constexpr absl::Duration kWaitBeforeRegrouping = absl::Seconds(5);

bool HasRankOn(const Group& group, const std::string& host) {
  return std::ranges::any_of(group.seats(), [&](const Group::Seat& seat) {
    return seat.holder != nullptr && seat.holder->host() == host;
  });
}

// Adds `chosen` to the group's seats in which `place`, the holder or the successor, is empty. Each
// member gets the rank whose slice it holds, if it can.
void SeatMembers(Members chosen, Group& group,
                 Member* Group::Seat::* place = &Group::Seat::holder) {
  for (const bool only_held : {true, false}) {
    for (int rank = 0; rank < group.seats().size(); ++rank) {
      const auto it = std::ranges::find_if(chosen, [&](const Member* member) {
        return member->group == nullptr &&
               (!only_held || member->held == RankSlice{rank, group.size()});
      });
      if (it != chosen.end() && group.seats()[rank].*place == nullptr) group.Add(**it, rank);
    }
  }
}

// Returns the `size` candidates that are least suspected and, among equals, those that hold a slice
// which no earlier candidate holds. The order of `candidates` breaks ties.
Members TakeBest(Members candidates, size_t size) {
  std::map<int, int> copies;
  std::map<const Member*, bool> must_load;
  for (const Member* m : candidates) {
    must_load[m] = m->held.size != size || copies[m->held.rank] > 0;
    if (m->held.size == size) ++copies[m->held.rank];
  }
  std::ranges::stable_sort(candidates, {},
                           [&](const Member* m) { return std::pair(m->suspicion, must_load[m]); });
  candidates.resize(size);
  return candidates;
}

// Returns `size` candidates of one kind, on as few hosts as possible, or none if there are too few.
// Unless `may_span` is set, they must be on one host.
Members ChooseGroup(const Members& candidates, size_t size, bool may_span) {
  std::map<std::string, std::map<std::string, Members>> by_kind;
  for (Member* member : candidates) by_kind[member->Kind()][member->host()].push_back(member);
  for (const auto& [kind, by_host] : by_kind) {
    std::vector<Members> hosts;
    for (const auto& [host, members] : by_host) hosts.push_back(members);
    std::ranges::stable_sort(hosts, std::greater(), &Members::size);
    Members chosen;
    for (size_t i = 0; i < (may_span ? hosts.size() : 1) && chosen.size() < size; ++i) {
      chosen.insert(chosen.end(), hosts[i].begin(), hosts[i].end());
    }
    if (chosen.size() >= size) return TakeBest(std::move(chosen), size);
  }
  return {};
}

// One application of the rules in placement.h.
class Placement {
 public:
  Placement(Roster& roster, Groups& groups, const ClusterOptions& options, absl::Time now)
      : roster_(roster), options_(options), now_(now) {
    for (Group& group : groups) {
      if (group.active()) groups_.push_back(&group);
    }
    std::ranges::stable_sort(groups_, {}, &Group::vacancies);
  }

  void Run() {
    for (const auto rule : {&Placement::FillVacancies, &Placement::AddSuccessors,
                            &Placement::FormOnOneHost, &Placement::MoveToAnotherHost,
                            &Placement::GatherOnOneHost, &Placement::FormAcrossHosts}) {
      for (size_t i = 0; i < groups_.size() && !spares_.empty(); ++i) {
        (this->*rule)(*groups_[i]);
        std::erase_if(spares_, [](const Member* member) { return !member->IsSpare(); });
      }
    }
    for (Group* group : groups_) {
      if (IsStranded(*group, now_)) Regroup(*group);
    }
  }

 private:
  // At the full size every worker is tried, and one that has no room is refused.
  bool HasMemoryFor(const Group& group, const Member& member) const {
    return group.size() == group.full_size() || !member.LacksMemoryFor(group.size(), now_);
  }

  // Returns the best spare for one rank of a group that has a holder, or null if there is none. If
  // `host` is given, the spare must be on it.
  Member* BestSpare(const Group& group, int rank, const std::string* host = nullptr) const {
    const auto order = [&](const Member* member) {
      return std::tuple(member->suspicion, !HasRankOn(group, member->host()),
                        member->held != RankSlice{rank, group.size()}, member->held.size > 0);
    };
    const std::string kind = group.AnyHolder()->Kind();
    Member* best = nullptr;
    for (Member* spare : spares_) {
      const bool is_allowed_host = host != nullptr
                                       ? spare->host() == *host
                                       : group.size() == 1 || HasRankOn(group, spare->host()) ||
                                             group.MayTakeFromOtherHosts(*spare);
      if (!is_allowed_host || !spare->IsSpare() || spare->Kind() != kind) continue;
      if (!HasMemoryFor(group, *spare)) continue;
      if (best == nullptr || order(spare) < order(best)) best = spare;
    }
    return best;
  }

  void FillVacancies(Group& group) {
    for (int rank = 0; rank < group.size() && group.AnyHolder() != nullptr; ++rank) {
      if (group.seats()[rank].holder != nullptr) continue;
      if (Member* spare = BestSpare(group, rank)) group.Add(*spare, rank);
    }
  }

  // Gives a successor to each rank that is leaving, and to the most suspected rank if a spare is
  // less suspected.
  void AddSuccessors(Group& group) {
    const Member* suspect = group.MostSuspectedHolder();
    for (int rank = 0; rank < group.size(); ++rank) {
      const auto& [holder, successor, joined] = group.seats()[rank];
      if (holder == nullptr || successor != nullptr) continue;
      if (!holder->serves_until && holder != suspect) continue;
      Member* spare = BestSpare(group, rank);
      if (spare != nullptr && (holder->serves_until || spare->suspicion < holder->suspicion)) {
        group.Add(*spare, rank);
      }
    }
  }

  void FormOnOneHost(Group& group) {
    if (group.AnyHolder() == nullptr) {
      SeatMembers(ChooseGroup(spares_, group.size(), /*may_span=*/false), group);
    }
  }

  // If a rank is leaving and has no successor, gives every rank a successor from one other host.
  void MoveToAnotherHost(Group& group) {
    const auto is_leaving = [](const Group::Seat& s) { return s.holder->serves_until.has_value(); };
    if (group.vacancies() > 0 || std::ranges::any_of(group.seats(), &Group::Seat::successor) ||
        std::ranges::none_of(group.seats(), is_leaving)) {
      return;
    }
    // The successors must be of the group's kind, since a holder may be gone, and its successor may
    // take over, before the others have loaded.
    Members alike = spares_;
    std::erase_if(alike, [&](const Member* member) {
      return member->Kind() != group.AnyHolder()->Kind() || !HasMemoryFor(group, *member);
    });
    SeatMembers(ChooseGroup(alike, group.size(), /*may_span=*/false), group,
                &Group::Seat::successor);
  }

  // If one host of a group that spans hosts has spares for all its other ranks, makes them
  // successors.
  void GatherOnOneHost(Group& group) {
    const std::vector<Group::Seat>& seats = group.seats();
    const auto is_settled = [](const Group::Seat& seat) {
      return seat.holder != nullptr && seat.successor == nullptr && !seat.holder->serves_until;
    };
    if (!group.spans_hosts() || !std::ranges::all_of(seats, is_settled)) return;
    // A group that has shrunk needs the spares to grow.
    if (group.size() < group.full_size()) return;
    for (const Group::Seat& anchor : seats) {
      const std::string& host = anchor.holder->host();
      const auto is_away = [&](const Group::Seat& seat) { return seat.holder->host() != host; };
      const auto could_come = [&](const Member* spare) {
        return spare->host() == host && spare->suspicion == 0 &&
               spare->Kind() == anchor.holder->Kind();
      };
      if (std::ranges::count_if(spares_, could_come) < std::ranges::count_if(seats, is_away)) {
        continue;
      }
      for (int rank = 0; rank < group.size(); ++rank) {
        if (is_away(seats[rank])) group.Add(*BestSpare(group, rank, &host), rank);
      }
      return;
    }
  }

  void FormAcrossHosts(Group& group) {
    if (group.AnyHolder() != nullptr || options_.single_host_groups) return;
    Members have_waited = spares_;
    std::erase_if(have_waited,
                  [&](const Member* m) { return now_ - m->idle_since < kWaitBeforeSpanning; });
    if (!ChooseGroup(have_waited, group.size(), /*may_span=*/true).empty()) {
      SeatMembers(ChooseGroup(spares_, group.size(), /*may_span=*/true), group);
    }
  }

  // Forms a stranded group anew, if the spares and the ranks of all stranded groups are enough for
  // it.
  void Regroup(Group& group) {
    Members candidates = roster_.Spares();
    for (const Group* other : groups_) {
      if (!IsStranded(*other, now_)) continue;
      const Members holders = other->StayingHolders();
      candidates.insert(candidates.end(), holders.begin(), holders.end());
    }
    std::erase_if(candidates, [&](const Member* member) { return !HasMemoryFor(group, *member); });
    Members chosen = ChooseGroup(candidates, group.size(), /*may_span=*/false);
    if (chosen.empty() && !options_.single_host_groups &&
        group.MayTakeFromOtherHosts(*group.AnyHolder())) {
      chosen = ChooseGroup(candidates, group.size(), /*may_span=*/true);
    }
    if (chosen.empty()) return;
    group.RemoveAll();
    for (Member* member : chosen) {
      if (member->group != nullptr) member->group->Remove(*member);
    }
    SeatMembers(std::move(chosen), group);
  }

  Roster& roster_;
  const ClusterOptions& options_;
  const absl::Time now_;
  std::vector<Group*> groups_;
  Members spares_ = roster_.Spares();
};

}  // namespace

bool IsStranded(const Group& group, absl::Time now) {
  return group.AnyHolder() != nullptr && group.vacancies() > 0 &&
         now - group.incomplete_since() >= kWaitBeforeRegrouping;
}

void PlaceWorkers(Roster& roster, Groups& groups, const ClusterOptions& options, absl::Time now) {
  Placement(roster, groups, options, now).Run();
}

}  // namespace shardwell
