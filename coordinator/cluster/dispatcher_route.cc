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

// Returns the tags of the whole blocks that an unplaced request could take from host tiers.
std::vector<BlockTag> Dispatcher::PrefixOf(const Request& request) const {
  const SequenceSpec& spec = request.specs[0];
  if (directory_.empty() || spec.sampling.has_prompt_logprobs()) return {};
  SequenceBlocks blocks(spec.tokens);
  std::vector<BlockTag> prefix(blocks.size());
  for (size_t block = 0; block < prefix.size(); ++block) prefix[block] = TagOf(blocks.Key(block));
  return prefix;
}

// `groups` are ready, and there is at least one.
Group& Dispatcher::ChooseCheapest(std::span<Group* const> groups, const SequenceSpec& spec,
                                  std::span<const BlockTag> prefix) const {
  absl::flat_hash_map<std::string_view, size_t> reachable_by_numerics_id;
  std::vector<RouteOption> options;
  for (const Group* group : groups) {
    const Member& rank = *group->AnyHolder();
    const auto [reachable, is_new] = reachable_by_numerics_id.try_emplace(group->numerics_id());
    if (is_new) reachable->second = directory_.ReachableBlocks(rank, prefix);
    // Its own KV is of use only as far as some tier has the window or the snapshot to go with it.
    const size_t own_blocks = std::min(directory_.OwnBlocks(rank, prefix), reachable->second);
    const GroupLoad& load = loads_[group->index()];
    options.push_back({.cached_tokens = group->scheduler().cache().CachedTokens(spec),
                       .host_tokens = static_cast<int>(own_blocks) * kBlockTokens,
                       .peer_tokens = static_cast<int>(reachable->second) * kBlockTokens,
                       .sequences = group->open_sequences() + load.incoming,
                       .capacity = group->scheduler().options().max_sequences,
                       .backlog = load.backlog,
                       .last_assignment = load.last_assignment});
  }
  return *groups[ChooseRoute(options)];
}

}  // namespace shardwell
