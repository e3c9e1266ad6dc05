#include "coordinator/cluster/placement.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <vector>

namespace shardwell {
namespace {

constexpr absl::Duration kWaitBeforeSpanning = absl::Seconds(1);
// A supervisor restarts a rank well within this.
constexpr absl::Duration kWaitBeforeRegrouping = absl::Seconds(5);

using Members = std::vector<Member*>;

bool HasRankOn(const Group& group, const std::string& host) {
  return std::ranges::any_of(group.seats(), [&](const Group::Seat& seat) {
    return seat.holder != nullptr && seat.holder->host() == host;
  });
}

// In the empty places of that kind. Each keeps the slice that it holds, if it can.
void Seat(Members chosen, Group& group, Member* Group::Seat::* place = &Group::Seat::holder) {
  for (const bool only_held : {true, false}) {
    for (int rank = 0; rank < group.seats().size(); ++rank) {
      const auto it = std::ranges::find_if(chosen, [&](const Member* member) {
        return member->group == nullptr && (!only_held || member->held_rank == rank);
      });
      if (it != chosen.end() && group.seats()[rank].*place == nullptr) group.Add(**it, rank);
    }
  }
}

// Of `candidates`, `size` that would have the least to load. Their order breaks ties.
Members Take(Members candidates, size_t size) {
  std::map<int, int> copies;
  std::map<const Member*, bool> loads;
  for (const Member* m : candidates) loads[m] = !m->held_rank || copies[*m->held_rank]++ > 0;
  std::ranges::stable_sort(candidates, {},
                           [&](const Member* m) { return std::pair(m->suspicion, loads[m]); });
  candidates.resize(size);
  return candidates;
}

// A whole group of one kind, on as few hosts as there can be; or else none.
Members ChooseGroup(const Members& pool, size_t size, bool may_span) {
  std::map<std::string, std::map<std::string, Members>> by_kind;
  for (Member* member : pool) by_kind[member->Kind()][member->host()].push_back(member);
  for (const auto& [kind, by_host] : by_kind) {
    std::vector<Members> hosts;
    for (const auto& [host, members] : by_host) hosts.push_back(members);
    std::ranges::stable_sort(hosts, std::greater(), &Members::size);
    Members chosen;
    for (size_t i = 0; i < (may_span ? hosts.size() : 1) && chosen.size() < size; ++i) {
      chosen.insert(chosen.end(), hosts[i].begin(), hosts[i].end());
    }
    if (chosen.size() >= size) return Take(std::move(chosen), size);
  }
  return {};
}

class Placement {
 public:
  Placement(Roster& roster, std::span<Group> groups, const ClusterOptions& options, absl::Time now)
      : roster_(roster), options_(options), now_(now), size_(options.assignment.size()) {
    for (Group& group : groups) groups_.push_back(&group);
    std::ranges::stable_sort(groups_, {}, &Group::vacancies);
  }

  void Run() {
    for (const auto rule : {&Placement::Fill, &Placement::Relieve, &Placement::FormOnOneHost,
                            &Placement::Move, &Placement::Gather, &Placement::FormAcrossHosts}) {
      for (size_t i = 0; i < groups_.size() && !spares_.empty(); ++i) {
        (this->*rule)(*groups_[i]);
        std::erase_if(spares_, [](const Member* member) { return !member->IsSpare(); });
      }
    }
    for (Group* group : groups_) {
      if (IsStranded(*group)) Regroup(*group);
    }
  }

 private:
  Members ListSpares() const {
    Members spares;
    for (auto& [id, member] : roster_) {
      if (member.IsSpare()) spares.push_back(&member);
    }
    return spares;
  }

  bool MayLeaveHost(const Group& group, const Member& member) const {
    return !member.prepared->accelerated() || options_.remote_spares || group.spans_hosts();
  }

  // The best for one rank of a group that has others; null if there is none.
  Member* BestSpare(const Group& group, int rank, const std::string* host = nullptr) const {
    const auto order = [&](const Member* member) {
      return std::tuple(member->suspicion, !HasRankOn(group, member->host()),
                        member->held_rank != rank, member->held_rank.has_value());
    };
    const std::string kind = group.AnyHolder()->Kind();
    Member* best = nullptr;
    for (Member* spare : spares_) {
      const bool is_near = host != nullptr ? spare->host() == *host
                                           : size_ == 1 || HasRankOn(group, spare->host()) ||
                                                 MayLeaveHost(group, *spare);
      if (!is_near || !spare->IsSpare() || spare->Kind() != kind) continue;
      if (best == nullptr || order(spare) < order(best)) best = spare;
    }
    return best;
  }

  void Fill(Group& group) {
    for (int rank = 0; rank < size_ && group.AnyHolder() != nullptr; ++rank) {
      if (group.seats()[rank].holder != nullptr) continue;
      if (Member* spare = BestSpare(group, rank)) group.Add(*spare, rank);
    }
  }

  void Relieve(Group& group) {
    const Member* scapegoat = group.Scapegoat();
    for (int rank = 0; rank < size_; ++rank) {
      const auto& [holder, successor, joined] = group.seats()[rank];
      if (holder == nullptr || successor != nullptr) continue;
      if (!holder->serves_until && holder != scapegoat) continue;
      Member* spare = BestSpare(group, rank);
      if (spare != nullptr && (holder->serves_until || spare->suspicion < holder->suspicion)) {
        group.Add(*spare, rank);
      }
    }
  }

  void FormOnOneHost(Group& group) {
    if (group.AnyHolder() == nullptr) Seat(ChooseGroup(spares_, size_, false), group);
  }

  // A rank that is leaving, and has no spare near it, takes its whole group to another host.
  void Move(Group& group) {
    const auto is_leaving = [](const Group::Seat& s) { return s.holder->serves_until.has_value(); };
    if (group.vacancies() > 0 || std::ranges::any_of(group.seats(), &Group::Seat::successor) ||
        std::ranges::none_of(group.seats(), is_leaving)) {
      return;
    }
    // Of its own kind, since a holder may be gone before the other successors have loaded.
    Members alike = spares_;
    std::erase_if(alike, [&](const Member* m) { return m->Kind() != group.AnyHolder()->Kind(); });
    Seat(ChooseGroup(alike, size_, false), group, &Group::Seat::successor);
  }

  void Gather(Group& group) {
    const std::vector<Group::Seat>& seats = group.seats();
    const auto is_settled = [](const Group::Seat& seat) {
      return seat.holder != nullptr && seat.successor == nullptr && !seat.holder->serves_until;
    };
    if (!group.spans_hosts() || !std::ranges::all_of(seats, is_settled)) return;
    for (const Group::Seat& home : seats) {
      const std::string& host = home.holder->host();
      const auto is_away = [&](const Group::Seat& seat) { return seat.holder->host() != host; };
      const auto could_come = [&](const Member* spare) {
        return spare->host() == host && spare->suspicion == 0 &&
               spare->Kind() == home.holder->Kind();
      };
      if (std::ranges::count_if(spares_, could_come) < std::ranges::count_if(seats, is_away))
        continue;
      for (int rank = 0; rank < size_; ++rank) {
        if (is_away(seats[rank])) group.Add(*BestSpare(group, rank, &host), rank);
      }
      return;
    }
  }

  void FormAcrossHosts(Group& group) {
    if (group.AnyHolder() != nullptr || options_.single_host_groups) return;
    Members patient = spares_;
    std::erase_if(patient,
                  [&](const Member* m) { return now_ - m->idle_since < kWaitBeforeSpanning; });
    if (!ChooseGroup(patient, size_, true).empty()) Seat(ChooseGroup(spares_, size_, true), group);
  }

  bool IsStranded(const Group& group) const {
    return group.AnyHolder() != nullptr && group.vacancies() > 0 &&
           now_ - group.incomplete_since() >= kWaitBeforeRegrouping;
  }

  void Regroup(Group& group) {
    Members pool = ListSpares();
    for (const Group* other : groups_) {
      if (!IsStranded(*other)) continue;
      for (const Group::Seat& seat : other->seats()) {
        if (seat.holder != nullptr && !seat.holder->serves_until) pool.push_back(seat.holder);
      }
    }
    Members chosen = ChooseGroup(pool, size_, false);
    if (chosen.empty() && !options_.single_host_groups && MayLeaveHost(group, *group.AnyHolder())) {
      chosen = ChooseGroup(pool, size_, true);
    }
    if (chosen.empty()) return;
    group.RemoveAll();
    for (Member* member : chosen) {
      if (member->group != nullptr) member->group->Remove(*member);
    }
    Seat(std::move(chosen), group);
  }

  Roster& roster_;
  const ClusterOptions& options_;
  const absl::Time now_;
  const int size_;
  std::vector<Group*> groups_;
  Members spares_ = ListSpares();
};

}  // namespace

void PlaceWorkers(Roster& roster, std::span<Group> groups, const ClusterOptions& options,
                  absl::Time now) {
  Placement(roster, groups, options, now).Run();
}

}  // namespace shardwell
