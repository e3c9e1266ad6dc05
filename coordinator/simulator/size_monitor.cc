#include "coordinator/simulator/size_monitor.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/testing/testing.h"

namespace shardwell {

void SizeMonitor::Resize(Sizes sizes) {
  Observe();  // A fault may have ended the last resize since time last advanced.
  const auto snapshot = [this] {
    size_t messages = 0;
    for (const SimulatedProcess& process : sim_.processes()) messages += process.to_worker.size();
    return std::pair(sim_.Status().SerializeAsString(), messages);
  };
  const auto before = snapshot();
  const absl::Status status = sim_.cluster().Resize(sizes.ranks, sizes.groups);
  if (!status.ok()) {
    ++changes_.refused;
    changes_.refused_for_memory += absl::StrContains(status.message(), "memory allows") ? 1 : 0;
    EXPECT_TRUE(snapshot() == before) << "a refused resize changed something: " << status;
  } else if (sizes != to_) {
    EXPECT_FALSE(resizing_);
    to_ = sizes;
    resizing_ = true;
    has_resized_ = true;
  }
}

void SizeMonitor::Observe() {
  const Cluster& cluster = sim_.cluster();
  for (const Group& group : cluster.groups()) ObserveGroup(group);
  for (const auto& [id, member] : cluster.roster()) {
    if (member.IsSpare()) {
      spare_since_.try_emplace(id, sim_.world().clock.now);
    } else {
      spare_since_.erase(id);
    }
  }
  faults_ = sim_.faults().size();
  if (resizing_ && !cluster.resizer().resizing()) {
    resizing_ = false;
    if (cluster.resizer().failure().empty()) {
      ++changes_.resizes;
      from_ = to_;
    } else {
      ++changes_.given_up;
      to_ = from_;
    }
  }
  if (++observations_ % 64 == 0) CheckCounters();
}

void SizeMonitor::ObserveGroup(const Group& group) {
  SeenGroup seen{.size = group.size(), .ready = group.accepts_requests()};
  for (const Group::Seat& seat : group.seats()) {
    if (seat.holder != nullptr) seen.holders.push_back(seat.holder->id);
  }
  if (group.active()) {
    ASSERT_GE(group.size(), options_.min_size);
    ASSERT_LE(group.size(), group.full_size());
    ASSERT_TRUE(options_.min_size > 0 || has_resized_ ||
                group.size() == sim_.cluster().options().RanksOf(group.index(), from_));
  }
  const SeenGroup before = std::exchange(groups_[group.index()], seen);
  if (resizing_) return;
  if (seen.size < before.size) ++changes_.shrinks;
  if (seen.size > before.size && before.ready) CheckGrowth(before, seen);
}

// A group that was serving, and lost nothing, may take only workers that have waited for the delay.
void SizeMonitor::CheckGrowth(const SeenGroup& before, const SeenGroup& after) {
  if (sim_.faults().size() != faults_) return;
  for (const auto& [id, member] : sim_.cluster().roster()) {
    if (member.serves_until && absl::c_contains(before.holders, id)) return;
  }
  ++changes_.growths;
  // A worker may have become a spare just after the observation before that which saw it.
  const absl::Time latest =
      sim_.world().clock.now - options_.timeouts.grow_delay + Simulator::kTimeSlice;
  for (const WorkerId id : after.holders) {
    if (absl::c_contains(before.holders, id)) continue;
    // With no delay, a worker can be seated before any observation has seen it as a spare.
    spare_since_.try_emplace(id, sim_.world().clock.now);
    ASSERT_LE(spare_since_[id], latest) << "a group grew within the grow delay";
  }
}

void SizeMonitor::CheckCounters() {
  const v1::ServerStatus status = sim_.Status();
  ASSERT_GE(status.prompt_tokens(), last_status_.prompt_tokens());
  ASSERT_GE(status.generated_tokens(), last_status_.generated_tokens());
  ASSERT_GE(status.recoveries(), last_status_.recoveries());
  last_status_ = status;
}

bool SizeMonitor::HasConverged() const {
  return !resizing_ && std::ranges::all_of(sim_.cluster().groups(), [this](const Group& group) {
    if (group.index() >= to_.groups) return group.size() == 0;
    return group.size() == sim_.cluster().options().RanksOf(group.index(), to_) &&
           group.accepts_requests();
  });
}

}  // namespace shardwell
