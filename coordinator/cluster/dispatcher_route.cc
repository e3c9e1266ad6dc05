// How the Dispatcher chooses a request's group: which groups may have it, and what it would cost
// each of those. routing.h weighs the costs.
#include <algorithm>
#include <vector>

#include "base/status.h"
#include "coordinator/cluster/dispatcher.h"
#include "coordinator/cluster/routing.h"
#include "coordinator/scheduler/sequence_blocks.h"

namespace shardwell {
namespace {

// A suspect waits this long for a supervisor to restart the lost rank of its group.
constexpr absl::Duration kWaitForRestart = absl::Seconds(10);

}  // namespace

// Returns an error if one of the request's sequences could never fit the group's pools.
absl::Status Dispatcher::CheckFits(const Request& request, const Group& group) {
  for (const SequenceSpec& spec : request.specs) {
    RETURN_IF_ERROR(group.scheduler().MaxLength(spec).status());
  }
  return absl::OkStatus();
}

// Returns the error for a request that fits no group, and may wait no longer. If it has run, and a
// group has shrunk, the fault is not the client's.
absl::Status Dispatcher::ExplainMisfit(const Request& request, const absl::Status& misfit) const {
  const auto has_shrunk = [](const Group& group) { return group.size() < group.full_size(); };
  if (request.last_group == nullptr || std::ranges::none_of(groups_, has_shrunk)) return misfit;
  return absl::UnavailableError(absl::StrCat("the request may take ", request.pool_tokens,
                                             " tokens, which do not fit the KV pool of a group "
                                             "that has shrunk, and none has grown back in ",
                                             absl::FormatDuration(options_.timeouts.recovery),
                                             " (--recovery-timeout)"));
}

// Returns the groups that may take a request, none if it must wait, or an error if it fits none.
// A request with output waits a while for the kind of device that it began on, since another would
// give other tokens, and takes a group with its numerics id if one is ready. A suspect waits a
// while for its own group, so as not to bring down one more. A prefill group decodes only what no
// other group can take.
absl::StatusOr<std::vector<Group*>> Dispatcher::GroupsFor(const Request& request) const {
  std::vector<Group*> candidates;
  if (request.last_group == nullptr && hold_beyond_ && request.pool_tokens > *hold_beyond_) {
    return candidates;
  }
  const bool may_wait =
      clock_.now == patience_renewed_at_ ||
      clock_.now - std::max(request.unplaced_at, patience_renewed_at_) < options_.timeouts.recovery;
  const auto is_expected = [&](const Group& g) {
    return g.accepts_requests() || (may_wait && g.starting());
  };
  const bool keeps_group =
      request.strikes >= kSuspectStrikes &&
      (is_expected(*request.last_group) || clock_.now - request.unplaced_at < kWaitForRestart);
  const bool keeps_device =
      request.has_output && std::ranges::any_of(groups_, [&](const Group& group) {
        const bool is_too_small_for_good = group.epoch() != nullptr &&
                                           group.size() == group.full_size() &&
                                           !CheckFits(request, group).ok();
        return is_expected(group) && group.device() == request.device && !is_too_small_for_good;
      });
  const bool keeps_bits =
      request.has_output && std::ranges::any_of(groups_, [&](const Group& group) {
        return IsAvailable(group) && group.numerics_id() == request.numerics_id &&
               group.device() == request.device && CheckFits(request, group).ok();
      });
  absl::Status misfit;
  for (Group& group : groups_) {
    if (!IsAvailable(group)) continue;
    if (keeps_group && &group != request.last_group) continue;
    if (!keeps_group && keeps_device && group.device() != request.device) continue;
    if (!keeps_group && keeps_bits && group.numerics_id() != request.numerics_id) continue;
    if (const absl::Status fits = CheckFits(request, group); !fits.ok()) {
      misfit = fits;
      continue;
    }
    candidates.push_back(&group);
  }
  if (!std::ranges::all_of(candidates, &Group::prefills)) {
    std::erase_if(candidates, std::mem_fn(&Group::prefills));
  }
  if (!candidates.empty()) return candidates;
  // A request that has fitted a group before waits for a while, since that group may come back.
  if (misfit.ok() || (request.last_group != nullptr && may_wait)) return candidates;
  return ExplainMisfit(request, misfit);
}

Dispatcher::Prefix Dispatcher::PrefixOf(const Request& request) const {
  const SequenceSpec& spec = request.specs[0];
  Prefix prefix;
  if (directory_.empty() || !spec.MayUseCache()) return prefix;
  SequenceBlocks blocks(spec.tokens);
  for (size_t i = 0; i < blocks.size(); ++i) prefix.tags.push_back(TagOf(blocks.Key(i)));
  return prefix;
}

int Dispatcher::PooledTokens(const Request& request, const Group& group, Prefix& prefix) {
  const auto [entry, is_new] = prefix.pooled_tokens.try_emplace(&group);
  if (is_new) entry->second = group.scheduler().cache().CachedTokens(request.specs[0]);
  return entry->second;
}

size_t Dispatcher::ReachableBlocks(const Group& group, Prefix& prefix) const {
  const auto [entry, is_new] = prefix.reachable_blocks.try_emplace(group.numerics_id());
  if (is_new) entry->second = directory_.ReachableBlocks(*group.AnyHolder(), prefix.tags);
  return entry->second;
}

// `groups` are ready, and there is at least one.
Group& Dispatcher::ChooseCheapest(std::span<Group* const> groups, const Request& request,
                                  Prefix& prefix) const {
  const PackedAdapter* adapter = request.specs[0].adapter.get();
  std::vector<RouteOption> options;
  for (const Group* group : groups) {
    const size_t reachable = ReachableBlocks(*group, prefix);
    // Its own KV is of use only as far as some tier has the window or the snapshot to go with it.
    const size_t own = std::min(directory_.OwnBlocks(*group->AnyHolder(), prefix.tags), reachable);
    const AdapterAllocator& adapters = group->scheduler().adapters();
    const bool lacks_adapter = adapter != nullptr && !adapters.Holds(*adapter);
    const GroupLoad& load = loads_[group->index()];
    options.push_back({.cached_tokens = PooledTokens(request, *group, prefix),
                       .host_tokens = static_cast<int>(own) * kBlockTokens,
                       .peer_tokens = static_cast<int>(reachable) * kBlockTokens,
                       .sequences = group->open_sequences() + load.incoming,
                       .capacity = group->scheduler().options().max_sequences,
                       .backlog = load.backlog,
                       .last_assignment = load.last_assignment,
                       .lacks_adapter = lacks_adapter,
                       .lacks_adapter_slot = lacks_adapter && !adapters.has_unused_slot()});
  }
  return *groups[ChooseRoute(options)];
}

}  // namespace shardwell
