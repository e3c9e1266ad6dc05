#include "coordinator/cluster/describe.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "coordinator/cluster/cluster.h"

namespace shardwell {
namespace {

// Returns `part / whole`, or 0 if both are 0.
double Ratio(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1));
}

void DescribePool(const PageCounts& pages, v1::PoolStatus& pool) {
  pool.set_page_tokens(kPageTokens);
  pool.set_total_pages(pages.free + pages.cached + pages.held);
  pool.set_free_pages(pages.free);
  pool.set_cached_pages(pages.cached);
  pool.set_held_pages(pages.held);
}

void DescribeScheduler(const Scheduler& scheduler, v1::GroupStatus& group) {
  for (int pool = 0; pool < scheduler.cache().num_pools(); ++pool) {
    const PageCounts pages = scheduler.cache().allocator(pool).counts();
    switch (scheduler.options().pools[pool].retention) {
      case Retention::kWholePrefix:
        DescribePool(pages, *group.mutable_pool());
        break;
      case Retention::kLastWindow:
        DescribePool(pages, *group.mutable_window_pool());
        break;
      case Retention::kSnapshot:
        DescribePool(pages, *group.mutable_state_pool());
        group.mutable_state_pool()->clear_page_tokens();
        break;
    }
  }
  group.set_running(scheduler.num_running());
  group.set_waiting(scheduler.num_waiting());
}

void DescribeCounters(const SchedulerCounters& counters, v1::ServerStatus& status) {
  status.set_prompt_tokens(counters.prompt_tokens);
  status.set_generated_tokens(counters.generated_tokens);
  status.set_radix_hit_tokens(counters.radix_hit_tokens);
  status.set_host_hit_tokens(counters.host_hit_tokens);
  status.set_peer_hit_tokens(counters.peer_hit_tokens);
  status.set_peer_hit_rate(Ratio(counters.peer_hit_tokens, counters.prompt_tokens));
  status.set_handed_off_tokens(counters.handed_off_tokens);
  status.set_store_hit_tokens(counters.store_hit_tokens);
  status.set_radix_hit_rate(Ratio(counters.radix_hit_tokens, counters.prompt_tokens));
  status.set_host_hit_rate(Ratio(counters.host_hit_tokens, counters.prompt_tokens));
  status.set_store_hit_rate(Ratio(counters.store_hit_tokens, counters.prompt_tokens));
  status.set_drafted_tokens(counters.drafted_tokens);
  status.set_accepted_tokens(counters.accepted_tokens);
  status.set_acceptance_rate(Ratio(counters.accepted_tokens, counters.drafted_tokens));
  status.set_preemptions(counters.preemptions);
  status.set_resumed_tokens(counters.resumed_tokens);
  status.set_recomputed_tokens(counters.recomputed_tokens);
  status.set_hits_cut_short(counters.hits_cut_short);
  status.set_tokens_cut_short(counters.tokens_cut_short);
}

// Returns the status of the worker that holds a rank. It is "leaving" once it has asked to stop,
// and "aborting" until it confirms an Abort. `joining` says whether the group's ranks are joining
// their collective.
const char* StateOf(const Group::Seat& seat, bool joining) {
  const Member& member = *seat.holder;
  if (member.serves_until) return "leaving";
  if (!member.loaded) return "loading";
  if (member.abort_deadline) return "aborting";
  if (seat.joined) return "ready";
  return joining ? "joining" : "loaded";
}

// Adds to a group's last failure why it gets no worker for a vacant seat, or would get none.
void DescribeShortage(const Cluster& cluster, const Group& group, v1::GroupStatus& status) {
  const Roster& roster = cluster.roster();
  const auto add = [&status](const auto&... parts) {
    absl::StrAppend(status.mutable_last_failure(), status.last_failure().empty() ? "" : "; ",
                    parts...);
  };
  const bool incomplete = group.vacancies() > 0 || group.size() < group.full_size();
  if (const auto& setback = roster.last_setback();
      setback && (setback->refusing || (incomplete && setback->at >= group.incomplete_since()))) {
    add("the last worker to fail: ", setback->description);
  }
  if (const absl::Status obstacle = cluster.elasticity().ObstacleOf(group); !obstacle.ok()) {
    add(obstacle.message());
  }
  // A worker cannot hash files that have changed since it opened them, so this wait may never end.
  const auto awaits_reference = [](const auto& entry) {
    const Member& member = entry.second;
    return !member.verified && !member.fingerprint.empty() && !member.dismissed_at;
  };
  if (!incomplete || status.last_failure().empty()) return;
  if (const auto it = std::ranges::find_if(roster, awaits_reference); it != roster.end()) {
    add(it->second.Name(),
        " opened other checkpoint files, and waits for the cluster's to be hashed; if those are "
        "gone, update the weights or restart the server");
  }
}

void DescribeSleep(v1::GroupStatus& group) {
  group.set_state("asleep");
  for (v1::WorkerStatus& rank : *group.mutable_ranks()) {
    if (rank.state() == "loading") rank.set_state("asleep");
  }
}

void DescribeRecoveries(const Cluster& cluster, v1::ServerStatus& status) {
  auto& all = *status.mutable_recent_recoveries();
  for (const Group& group : cluster.groups()) {
    for (const auto& [failed_at, ready_at, cause] : group.recent_recoveries()) {
      v1::Recovery& recovery = *all.Add();
      recovery.set_group(group.index());
      recovery.set_seconds(absl::ToDoubleSeconds(ready_at - failed_at));
      recovery.set_seconds_ago(absl::ToDoubleSeconds(cluster.now() - ready_at));
      recovery.set_cause(cause);
    }
  }
  std::ranges::stable_sort(all, {}, &v1::Recovery::seconds_ago);
  while (all.size() > Group::kMaxRecentRecoveries) all.RemoveLast();
}

}  // namespace

v1::GroupStatus Group::Describe() const {
  v1::GroupStatus group = history_;
  const bool recovers = has_served() && AnyHolder() != nullptr && !reloading_by_plan();
  group.set_state(recovers ? "recovering" : "forming");
  if (!active()) group.set_state("removed");
  group.set_prefills(prefills());
  group.set_size(size());
  group.set_full_size(full_size_);
  group.set_epoch(static_cast<int64_t>(epoch_number_));
  if (epoch_ != nullptr) {
    group.set_state("ready");
    DescribeScheduler(epoch_->scheduler(), group);
  }
  if (const Member* holder = AnyHolder(); holder != nullptr && holder->prepared->accelerated()) {
    switches_.Describe(group);
  }
  const SchedulerCounters totals = counters();
  group.set_prompt_tokens(totals.prompt_tokens);
  group.set_radix_hit_rate(Ratio(totals.radix_hit_tokens, totals.prompt_tokens));
  for (const Seat& seat : seats_) {
    if (seat.holder == nullptr) continue;
    v1::WorkerStatus& worker = *group.add_ranks();
    worker = seat.holder->Describe(StateOf(seat, joining_since_.has_value()));
    worker.set_rank(seat.holder->rank);
    if (seat.holder->loaded) group.set_numerics_id(seat.holder->loaded->numerics_id());
  }
  return group;
}

v1::ServerStatus DescribeCluster(const Cluster& cluster) {
  v1::ServerStatus status;
  status.set_ready(cluster.ready());
  status.set_draining(cluster.draining());
  status.set_unplaced(static_cast<int>(cluster.unplaced_requests()));
  SchedulerCounters counters;
  for (const Group& group : cluster.groups()) {
    counters += group.counters();
    v1::GroupStatus& described = *status.add_groups() = group.Describe();
    DescribeShortage(cluster, group, described);
    if (cluster.reloader().holds_seats() && group.active()) DescribeSleep(described);
    status.set_steps(status.steps() + described.steps());
    status.set_recoveries(status.recoveries() + described.recoveries());
  }
  // The groups that a resize has removed still count in the totals.
  while (status.groups_size() > 1 && status.groups().rbegin()->full_size() == 0) {
    status.mutable_groups()->RemoveLast();
  }
  const Resizer& resizer = cluster.resizer();
  status.set_tensor_parallel_size(resizer.target().ranks);
  status.set_data_parallel_size(resizer.target().groups);
  const ClusterOptions& options = cluster.options();
  status.set_max_data_parallel_size(options.max_groups);
  status.set_prefill_groups(options.prefill.groups);
  if (options.prefill.groups > 0) {
    status.set_prefill_tensor_parallel_size(options.RanksOf(0, resizer.target()));
  }
  status.set_weight_version(cluster.reloader().version());
  status.set_updating_weights(cluster.reloader().updating());
  status.set_sleeping(cluster.reloader().sleeping());
  status.set_resizing(resizer.resizing());
  status.set_resize_failure(resizer.failure());
  DescribeCounters(counters, status);
  DescribeRecoveries(cluster, status);
  // Successors are listed among the spares until they take over.
  for (const auto& [id, member] : cluster.roster()) {
    if (member.group == nullptr && !member.dismissed_at) {
      const char* state = member.loading() ? "loading" : "spare";
      if (member.serves_until) state = "leaving";
      *status.add_spares() = member.Describe(member.verified ? state : "preparing");
    } else if (member.group != nullptr && member.group->seats()[member.rank].successor == &member) {
      *status.add_spares() = member.Describe("loading");
    }
  }
  return status;
}

}  // namespace shardwell
