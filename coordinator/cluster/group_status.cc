// Group::Describe.
#include <algorithm>

#include "coordinator/cluster/group.h"

namespace shardwell {
namespace {

void DescribePool(const PageCounts& pages, v1::PoolStatus& pool) {
  pool.set_page_tokens(kPageTokens);
  pool.set_total_pages(pages.free + pages.cached + pages.held);
  pool.set_free_pages(pages.free);
  pool.set_cached_pages(pages.cached);
  pool.set_held_pages(pages.held);
}

void DescribeScheduler(const Scheduler& scheduler, v1::GroupStatus& group,
                       v1::ServerStatus& status) {
  DescribePool(scheduler.pages(), *group.mutable_pool());
  if (const auto pages = scheduler.window_pages())
    DescribePool(*pages, *group.mutable_window_pool());
  group.set_running(scheduler.running());
  group.set_waiting(scheduler.waiting());

  const SchedulerCounters& counters = scheduler.counters();
  const auto prompt_tokens = static_cast<double>(std::max<int64_t>(counters.prompt_tokens, 1));
  status.set_prompt_tokens(counters.prompt_tokens);
  status.set_generated_tokens(counters.generated_tokens);
  status.set_radix_hit_tokens(counters.radix_hit_tokens);
  status.set_host_hit_tokens(counters.host_hit_tokens);
  status.set_store_hit_tokens(counters.store_hit_tokens);
  status.set_radix_hit_rate(static_cast<double>(counters.radix_hit_tokens) / prompt_tokens);
  status.set_host_hit_rate(static_cast<double>(counters.host_hit_tokens) / prompt_tokens);
  status.set_store_hit_rate(static_cast<double>(counters.store_hit_tokens) / prompt_tokens);
  status.set_drafted_tokens(counters.drafted_tokens);
  status.set_accepted_tokens(counters.accepted_tokens);
  status.set_acceptance_rate(static_cast<double>(counters.accepted_tokens) /
                             static_cast<double>(std::max<int64_t>(counters.drafted_tokens, 1)));
  status.set_preemptions(counters.preemptions);
}

}  // namespace

void Group::Describe(v1::ServerStatus& status) const {
  v1::GroupStatus& group = *status.add_groups();
  group.set_state(scheduler_ ? "ready" : "forming");
  group.set_epoch(static_cast<int64_t>(epoch_));
  if (scheduler_) DescribeScheduler(*scheduler_, group, status);
  for (int rank = 0; rank < seats_.size(); ++rank) {
    if (!seats_[rank]) continue;
    const Seated& seat = *seats_[rank];
    const char* state = seat.loaded ? "loaded" : "loading";
    if (in_epoch_) state = seat.joined ? "ready" : "joining";
    v1::WorkerStatus& worker = *group.add_ranks() = seat.member.Describe(state);
    worker.set_rank(rank);
    if (!seat.loaded) continue;
    if (seat.loaded->saves_blocks()) *worker.mutable_store() = seat.store;
    worker.set_device(seat.loaded->device());
    worker.set_weight_bytes(seat.loaded->weight_bytes());
    worker.set_page_bytes(seat.loaded->page_bytes());
    worker.set_window_page_bytes(seat.loaded->window_page_bytes());
    group.set_numerics_id(seat.loaded->numerics_id());
  }
}

}  // namespace shardwell
