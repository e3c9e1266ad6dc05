// Chooses the workers with which a group forms again at another size.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_LINEUP_H_
#define SHARDWELL_COORDINATOR_CLUSTER_LINEUP_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/cluster/group.h"
#include "coordinator/cluster/memory_forecast.h"
#include "coordinator/cluster/roster.h"

namespace shardwell {

// The workers of a group at its next size. Those that are spares are its *newcomers*.
struct Lineup {
  int size() const { return static_cast<int>(ranks.size()); }

  // The worker of each rank.
  Members ranks;
  // The forecast of the most tokens of one sequence that every rank's pools hold.
  int64_t pool_tokens = RankForecast().pool_tokens;
  // Whether the newcomers' hosts have room for them while the other ranks keep their old slices.
  bool may_preload = true;
};

// Has the newcomers of `lineup` load their ranks while `group` goes on serving. Returns whether the
// group may change now: they have all loaded, or nothing would be gained by waiting for them.
bool PreloadNewcomers(Group& group, const Lineup& lineup);

// The workers from which lineups may be chosen. It is valid until a worker's seat changes.
class Candidates {
 public:
  struct Rules {
    // The number of groups that the cluster is to have.
    int groups = 1;
    // Returns whether a worker may be in a group that spans hosts.
    std::function<bool(const Member&)> may_span;
    // If this is null, memory is not considered.
    const MemoryForecast* forecast = nullptr;
  };

  // `workers` are in order of preference. The other ranks in `roster` are taken to stay as they
  // are, and to keep their part of their hosts' memory.
  Candidates(Members workers, const Roster& roster, Rules rules);

  // Returns `size` workers of one kind that have the memory for it, on as few hosts as possible. An
  // error says why there are none.
  absl::StatusOr<Lineup> Choose(int size) const;
  // Returns the largest lineup with from `least` to `most` ranks, or why there is none of `least`.
  absl::StatusOr<Lineup> ChooseLargest(int least, int most) const;
  // Sets the lineup's workers and memory aside, so that a later choice has only the rest.
  void Reserve(const Lineup& lineup);

 private:
  // The bytes that CPU ranks take, by host. They are doubles so that no worker's report overflows.
  using HostBytes = std::map<std::string, double>;

  absl::StatusOr<RankForecast> Fit(const Member& worker, int size, HostBytes& taken) const;
  Lineup MakeLineup(const Members& chosen) const;

  Members workers_;
  const Rules rules_;
  // What the ranks take that are not among the workers, and what all ranks take.
  HostBytes others_bytes_;
  HostBytes present_bytes_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_LINEUP_H_
