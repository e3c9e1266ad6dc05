// How the Dispatcher moves a request's KV between groups: from a prefill group to the group that
// will decode, and out of a group that is about to end. dispatcher.h defines the terms.
#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "base/limits.h"
#include "coordinator/cluster/dispatcher.h"
#include "coordinator/cluster/placed_id.h"
#include "coordinator/scheduler/sequence_blocks.h"

namespace shardwell {
namespace {

// A stand-in has the whole blocks of `spec`. It has one token more if `spec` has, so that it keeps
// the window and takes the snapshot that `spec` starts from.
int StandInLength(const SequenceSpec& spec) {
  return std::min(spec.length(), spec.length() / kBlockTokens * kBlockTokens + 1);
}

SequenceSpec StandInFor(const SequenceSpec& spec) {
  const int length = StandInLength(spec);
  SequenceSpec stand_in{.request = spec.request,
                        .tokens = spec.tokens.FirstAsPrompt(length),
                        .max_length = length + 1,
                        .adapter = spec.adapter,
                        .resumed = spec.resumed,
                        .is_stand_in = true};
  stand_in.sampling.set_top_p(1);
  stand_in.sampling.set_repetition_penalty(1);
  stand_in.sampling.set_pooling(spec.sampling.pooling());
  return stand_in;
}

// A rank can neither serve nor verify a shard until it has hashed its weights.
bool KnowsItsWeights(const Group& group) {
  return std::ranges::none_of(
      group.seats(), [](const Group::Seat& seat) { return seat.holder->fingerprint.empty(); });
}

// Returns the number of tokens whose KV the host tiers of a ready group hold.
int64_t HostTierTokens(const Group& group) {
  int64_t pages = kMaxPoolPages;
  for (const Group::Seat& seat : group.seats()) {
    const rank::Loaded& loaded = *seat.holder->loaded;
    const int64_t page_bytes = std::max<int64_t>(loaded.pools(kPrefixPool).page_bytes(), 1);
    const int64_t bytes = std::max<int64_t>(seat.holder->store.host_bytes(), 0);
    pages = std::min(pages, bytes / loaded.pools_size() / page_bytes);
  }
  return pages * kPageTokens;
}

}  // namespace

// Returns the prefill groups that could compute the request's prompt for `decoder`, or none if that
// is better done there.
std::vector<Group*> Dispatcher::PrefillersFor(const Request& request, const Group& decoder,
                                              Prefix& prefix) const {
  const SequenceSpec& first = request.specs[0];
  if (options_.prefill.groups == 0 || decoder.prefills() || request.prefilled ||
      !first.MayUseCache() || !KnowsItsWeights(decoder)) {
    return {};
  }
  const CacheManager& cache = decoder.scheduler().cache();
  const int pooled = PooledTokens(request, decoder, prefix);
  const auto reachable = static_cast<int>(ReachableBlocks(decoder, prefix)) * kBlockTokens;
  // The radix tree alone does not show that there is a window or a snapshot for its KV.
  const int cached = cache.num_pools() == 1 ? std::max(pooled, reachable) : reachable;
  if (first.length() - cached < options_.prefill.min_tokens) return {};

  std::vector<Group*> prefillers;
  const auto serves = [this](const Group::Seat& seat) { return directory_.Serves(*seat.holder); };
  for (Group& group : groups_) {
    if (!group.prefills() || !IsAvailable(group) || !KnowsItsWeights(group) ||
        !std::ranges::all_of(group.seats(), serves) ||
        !MayReuse(*decoder.AnyHolder(), group.numerics_id()) ||
        group.pool_tokens() < StandInLength(first)) {
      continue;
    }
    // It would have to compute again what only the decoder's pool has, and may at most double the
    // work by that.
    const int known_there = std::max(reachable, PooledTokens(request, group, prefix));
    if (pooled - known_there <= first.length() - pooled) prefillers.push_back(&group);
  }
  return prefillers;
}

// Requests of a worse priority do not count, so that they hold up no others.
bool Dispatcher::HasRoomFor(const Request& request, const Group& prefiller) const {
  int64_t tokens = 0;
  for (const auto& [other, length] : loads_[prefiller.index()].unfetched) {
    if (other->priority <= request.priority) tokens += length;
  }
  return tokens == 0 || tokens + StandInLength(request.specs[0]) <= HostTierTokens(prefiller);
}

// Gives the request to a prefill group, or holds it for one. Returns false, and does neither, if
// `decoder` should compute its prompt.
bool Dispatcher::TryHandOff(Request& request, Group& decoder, Prefix& prefix) {
  std::vector<Group*> prefillers = PrefillersFor(request, decoder, prefix);
  if (prefillers.empty()) return false;
  std::erase_if(prefillers, [&](const Group* group) { return !HasRoomFor(request, *group); });
  const QueueOrder order{request.priority, request.id};
  if (prefillers.empty() || (!held_.empty() && *held_.begin() < order)) {
    Detach(request);
    held_.insert(order);
  } else {
    AddStandIn(request, ChooseCheapest(prefillers, request, prefix), decoder, prefix);
  }
  return true;
}

void Dispatcher::AddStandIn(Request& request, Group& prefiller, Group& decoder, Prefix& prefix) {
  Attach(request, prefiller, prefix);
  SequenceSpec stand_in = StandInFor(request.specs[0]);
  const int pooled = PooledTokens(request, decoder, prefix);
  request.hand_off = {.tokens = stand_in.tokens,
                      .decoder = &decoder,
                      .sent_blocks = static_cast<size_t>(pooled / kBlockTokens)};
  ++loads_[decoder.index()].incoming;
  request.prefiller = &prefiller;
  loads_[prefiller.index()].unfetched[&request] = stand_in.length();
  stand_in.id = PlacedId(request.id, request.placement);
  stand_in.priority = request.priority;
  stand_in.on_phase = [this, &request](Phase phase) {
    OnSchedulerPhase(request, *request.open.begin(), phase);
  };
  CHECK_OK(prefiller.scheduler().Add(std::move(stand_in)));
}

void Dispatcher::ForgetPrefiller(Request& request) {
  if (request.prefiller != nullptr) loads_[request.prefiller->index()].unfetched.erase(&request);
  request.prefiller = nullptr;
}

// Gives the earliest held request the best priority among them, if it is starved. As in a group,
// only one at a time is promoted, so that priorities still decide the rest.
void Dispatcher::PromoteStarvedHeld() {
  Request& earliest = requests_.at(std::ranges::min(std::views::values(held_)));
  const int best_priority = held_.begin()->first;
  if (earliest.priority == best_priority || clock_.now - earliest.last_token < kStarvedAfter)
    return;
  const auto is_promoted = [](const auto& entry) {
    return entry.second.promoted && entry.second.phase != Phase::kDecode;
  };
  if (std::ranges::any_of(requests_, is_promoted)) return;
  Detach(earliest);
  earliest.promoted = true;
  earliest.priority = best_priority;
  held_.emplace(best_priority, earliest.id);
}

// Places the held requests in their order, until one is held again.
void Dispatcher::ReleaseHeld() {
  if (!held_.empty()) PromoteStarvedHeld();
  while (!held_.empty()) {
    const QueueOrder first = held_.extract(held_.begin()).value();
    unplaced_.insert(first.second);
    Place(requests_.at(first.second));
    if (held_.contains(first)) return;
  }
}

// Has the groups that will decode fetch the blocks that `prefiller` has exported so far.
void Dispatcher::SendComputedBlocks(const Group& prefiller) {
  for (const auto& [id, request] : loads_[prefiller.index()].requests) {
    if (!request->hand_off || request->hand_off->decoder->epoch() == nullptr) continue;
    HandOff& hand_off = *request->hand_off;
    SequenceBlocks blocks(hand_off.tokens);
    rank::Restore prefetch;
    for (size_t& next = hand_off.sent_blocks; next < blocks.size(); ++next) {
      const auto has_it = [this, tag = TagOf(blocks.Key(next))](const Group::Seat& seat) {
        return directory_.Holds(*seat.holder, tag);
      };
      if (!std::ranges::all_of(prefiller.seats(), has_it)) break;
      *prefetch.add_blocks() = blocks.Describe(next);
    }
    if (!prefetch.blocks().empty()) hand_off.decoder->epoch()->Prefetch(std::move(prefetch));
  }
}

// Takes the output with which a request's stand-in has ended. Its token is of no use.
void Dispatcher::OnPrefilled(Request& request, const SequenceOutput& output) {
  request.specs[0].handed_off = {.tokens = static_cast<int>(request.hand_off->tokens.size()),
                                 .cached_tokens = output.cached_tokens};
  request.prefilled = true;
  request.last_token = clock_.now;
  if (request.phase != Phase::kRecovery) Enter(request, Phase::kHandOff);
  const Group& prefiller = *request.group;
  Detach(request);
  request.unplaced_at = clock_.now;
  unplaced_.insert(request.id);
  request.awaited = {&prefiller, prefiller.scheduler().cache().exports_planned()};
}

// Takes a request's stand-in out of its prefill group before it has ended.
void Dispatcher::WithdrawStandIn(Request& request) {
  const SequenceSpec stand_in =
      request.group->scheduler().Withdraw(PlacedId(request.id, request.placement));
  if (!request.specs.empty()) request.specs[0].resumed |= stand_in.resumed;
  ForgetPrefiller(request);
}

void Dispatcher::Evacuate(Group& group) {
  for (auto& requests = loads_[group.index()].requests; !requests.empty();) {
    Request& request = *requests.begin()->second;
    if (!request.hand_off) {
      for (const SequenceId id : request.open) {
        group.scheduler().OfferToPeers(PlacedId(id, request.placement));
      }
    }
    Interrupt(request);
    request.awaited = {&group, group.scheduler().cache().exports_planned()};
  }
}

bool Dispatcher::AwaitsExport(const Request& request) {
  const std::optional<AwaitedExport>& awaited = request.awaited;
  return awaited && awaited->group->scheduler().cache().exports_ended() < awaited->number;
}

bool Dispatcher::HasRequestsInTransit(absl::Time since) const {
  return std::ranges::any_of(requests_, [since](const auto& entry) {
    const Request& request = entry.second;
    return (request.phase == Phase::kRecovery || request.phase == Phase::kHandOff) &&
           request.phase_since <= since;
  });
}

}  // namespace shardwell
