// How the Dispatcher moves a request's KV between groups: from a prefill group to the group that
// will decode, and out of a group that is about to end. dispatcher.h defines the terms.
#include <algorithm>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "coordinator/cluster/dispatcher.h"
#include "coordinator/cluster/placed_id.h"
#include "coordinator/scheduler/sequence_blocks.h"

namespace shardwell {
namespace {

// Returns a sequence that computes the whole blocks of `spec`, and then ends. It has one token
// more if `spec` has, so that it keeps the window and takes the snapshot that `spec` starts from.
SequenceSpec StandInFor(const SequenceSpec& spec) {
  std::vector<TokenId> tokens(spec.tokens.prompt().begin(), spec.tokens.prompt().end());
  tokens.insert(tokens.end(), spec.tokens.output().begin(), spec.tokens.output().end());
  tokens.resize(std::min(spec.length(), spec.length() / kBlockTokens * kBlockTokens + 1));
  SequenceSpec stand_in{.request = spec.request,
                        .tokens = SequenceTokens(tokens, spec.tokens.scope()),
                        .max_length = tokens.size() + 1,
                        .resumed = spec.resumed,
                        .is_stand_in = true};
  stand_in.sampling.set_top_p(1);
  stand_in.sampling.set_repetition_penalty(1);
  return stand_in;
}

// A rank can neither serve nor verify a shard until it has hashed its weights.
bool KnowsItsWeights(const Group& group) {
  return std::ranges::none_of(
      group.seats(), [](const Group::Seat& seat) { return seat.holder->fingerprint.empty(); });
}

}  // namespace

// Gives the request to a prefill group, if its prompt is long and one can compute it for `decoder`.
// Returns whether it did.
bool Dispatcher::TryHandOff(Request& request, Group& decoder, std::span<const BlockTag> prefix) {
  const SequenceSpec& first = request.specs[0];
  // A prompt's logprobs can come only from the group that computes all of it.
  if (options_.prefill.groups == 0 || decoder.prefills() || request.prefilled ||
      first.sampling.has_prompt_logprobs() || !KnowsItsWeights(decoder)) {
    return false;
  }
  const CacheManager& cache = decoder.scheduler().cache();
  const int pooled = cache.CachedTokens(first);
  const auto reachable =
      static_cast<int>(directory_.ReachableBlocks(*decoder.AnyHolder(), prefix)) * kBlockTokens;
  // The radix tree alone does not show that there is a window or a snapshot for its KV.
  const int cached = cache.num_pools() == 1 ? std::max(pooled, reachable) : reachable;
  if (first.length() - cached < options_.prefill.min_tokens) return false;

  SequenceSpec stand_in = StandInFor(first);
  std::vector<Group*> candidates;
  for (Group& group : groups_) {
    if (group.prefills() && IsAvailable(group) && KnowsItsWeights(group) &&
        MayReuse(*decoder.AnyHolder(), group.numerics_id()) &&
        group.scheduler().MaxLength(stand_in).ok()) {
      candidates.push_back(&group);
    }
  }
  if (candidates.empty()) return false;
  Group& prefiller = ChooseCheapest(candidates, first, prefix);
  Attach(request, prefiller);
  request.hand_off = {.tokens = stand_in.tokens,
                      .decoder = &decoder,
                      .sent_blocks = static_cast<size_t>(pooled / kBlockTokens)};
  ++loads_[decoder.index()].incoming;
  stand_in.id = PlacedId(request.id, request.placement);
  stand_in.priority = request.priority;
  stand_in.on_phase = [this, &request](Phase phase) {
    OnSchedulerPhase(request, *request.open.begin(), phase);
  };
  CHECK_OK(prefiller.scheduler().Add(std::move(stand_in)));
  return true;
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
