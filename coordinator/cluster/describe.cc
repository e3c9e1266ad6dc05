// Group::Describe and Cluster::Describe.
#include <algorithm>

#include "coordinator/cluster/cluster.h"

namespace shardwell {
namespace {

double Share(int64_t part, int64_t whole) {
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
  DescribePool(scheduler.pages(), *group.mutable_pool());
  if (const auto pages = scheduler.window_pages())
    DescribePool(*pages, *group.mutable_window_pool());
  group.set_running(scheduler.running());
  group.set_waiting(scheduler.waiting());
}

void DescribeCounters(const SchedulerCounters& counters, v1::ServerStatus& status) {
  status.set_prompt_tokens(counters.prompt_tokens);
  status.set_generated_tokens(counters.generated_tokens);
  status.set_radix_hit_tokens(counters.radix_hit_tokens);
  status.set_host_hit_tokens(counters.host_hit_tokens);
  status.set_store_hit_tokens(counters.store_hit_tokens);
  status.set_radix_hit_rate(Share(counters.radix_hit_tokens, counters.prompt_tokens));
  status.set_host_hit_rate(Share(counters.host_hit_tokens, counters.prompt_tokens));
  status.set_store_hit_rate(Share(counters.store_hit_tokens, counters.prompt_tokens));
  status.set_drafted_tokens(counters.drafted_tokens);
  status.set_accepted_tokens(counters.accepted_tokens);
  status.set_acceptance_rate(Share(counters.accepted_tokens, counters.drafted_tokens));
  status.set_preemptions(counters.preemptions);
  status.set_resumed_tokens(counters.resumed_tokens);
  status.set_recomputed_tokens(counters.recomputed_tokens);
}

const char* StateOf(const Group::Seat& seat, bool joining) {
  const Member& member = *seat.holder;
  if (member.serves_until) return "leaving";
  if (!member.loaded) return "loading";
  if (member.must_leave_by) return "aborting";
  if (seat.joined) return "ready";
  return joining ? "joining" : "loaded";
}

}  // namespace

v1::GroupStatus Group::Describe() const {
  v1::GroupStatus group = history_;
  group.set_state(has_served_ && AnyHolder() != nullptr ? "recovering" : "forming");
  group.set_epoch(static_cast<int64_t>(number_));
  if (epoch_ != nullptr) {
    group.set_state("ready");
    DescribeScheduler(epoch_->scheduler(), group);
  }
  if (const Member* holder = AnyHolder(); holder != nullptr && holder->prepared->accelerated()) {
    switches_.Describe(group);
  }
  const SchedulerCounters own = counters();
  group.set_prompt_tokens(own.prompt_tokens);
  group.set_radix_hit_rate(Share(own.radix_hit_tokens, own.prompt_tokens));
  for (const Seat& seat : seats_) {
    if (seat.holder == nullptr) continue;
    v1::WorkerStatus& worker = *group.add_ranks();
    worker = seat.holder->Describe(StateOf(seat, joining_since_.has_value()));
    worker.set_rank(seat.holder->rank);
    if (seat.holder->loaded) group.set_numerics_id(seat.holder->loaded->numerics_id());
  }
  return group;
}

v1::ServerStatus Cluster::Describe() const {
  v1::ServerStatus status;
  status.set_ready(ready_);
  status.set_draining(phase_ >= Phase::kDraining);
  status.set_unplaced(static_cast<int>(dispatcher_.unplaced()));
  SchedulerCounters counters;
  for (const Group& group : groups_) {
    counters += group.counters();
    const v1::GroupStatus& described = *status.add_groups() = group.Describe();
    status.set_recoveries(status.recoveries() + described.recoveries());
  }
  DescribeCounters(counters, status);
  for (const auto& [id, member] : roster_) {
    if (member.group == nullptr && !member.dismissed_at) {
      *status.add_spares() = member.Describe(member.verified ? "spare" : "preparing");
    } else if (member.group != nullptr && member.group->seats()[member.rank].successor == &member) {
      *status.add_spares() = member.Describe("loading");
    }
  }
  return status;
}

}  // namespace shardwell
