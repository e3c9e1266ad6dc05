// What the CacheManager does for a model with recurrent layers: where a sequence takes snapshots of
// its state, and how a waiting sequence finds one. snapshot_cache.h defines the terms.
//
// A state cannot be cut back, so a hit ends at a snapshot, and a snapshot is too large to take at
// every edge. A sequence takes one:
// - at the end of its prompt, and of its answer, where the next turn of a chat goes on;
// - at a junction, where its prefix was cached without a snapshot, or where another sequence waits
//   for it, since more requests are likely to share that prefix;
// - at each multiple of the interval, which bounds the work after a failover.
#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "coordinator/scheduler/cache_manager.h"
#include "coordinator/scheduler/plan_encoding.h"

namespace shardwell {
namespace {

using Action = CacheManager::RestoreDecision::Action;

// A chat template may spell the last tokens of a turn differently once another turn follows. So if
// a text ends within this many tokens of an edge, the edge before that one has a snapshot too.
constexpr int kUnstableTokens = 32;

// A restore asks for a snapshot at each of this many edges before the end of the cached KV, and
// before those only at multiples of the interval.
constexpr size_t kDenseCandidates = 64;

// A sequence that it waits for may have passed the edge before it is asked for a snapshot there.
constexpr int kMaxSnapshotWaits = 3;

int PositionOf(size_t edge) { return static_cast<int>(edge * kBlockTokens); }

// Returns whether an edge is among the last of a text of `length` tokens, or lies beyond it.
bool IsNearEnd(size_t edge, int length) {
  return PositionOf(edge) >= length - kBlockTokens - kUnstableTokens;
}

// Returns the last edge at which a sequence of `length` tokens could start on `hit`. It must
// compute its last token, for the logits.
size_t LastStartingEdge(const PageTable& hit, int length) {
  return std::min<size_t>(hit.end() / kPagesPerBlock, (length - 1) / kBlockTokens);
}

}  // namespace

size_t CacheManager::LastSnapshotEdge(const PageTable& hit, int length) const {
  return snapshots_->LastEdge(hit, LastStartingEdge(hit, length));
}

// The blocks before the one that is waited for may have no owner, since their KV may be cached.
bool CacheManager::WaitForIncomingSnapshot(SequenceCache& sequence, const PageTable& hit) {
  if (sequence.snapshot_waits_ == kMaxSnapshotWaits) return false;
  const size_t usable = LastSnapshotEdge(hit, sequence.length());
  for (size_t edge = (sequence.length() - 1) / kBlockTokens; edge > usable; --edge) {
    if (!IsWorthWaitingFor(sequence, edge - 1)) continue;
    computing_.AddWaiter(sequence.blocks_.Key(edge - 1), sequence.spec_.id);
    ++sequence.snapshot_waits_;
    return true;
  }
  return false;
}

// Begins or joins a restore of the last snapshot within `hit` that the lower tiers have, unless the
// pool has the last that could be of use. Otherwise it notes whether `hit` is cut short.
CacheManager::RestoreDecision CacheManager::RestoreSnapshot(SequenceCache& sequence,
                                                            PageTable& hit) {
  const size_t cached = LastStartingEdge(hit, sequence.length());
  const size_t usable = LastSnapshotEdge(hit, sequence.length());
  const SequenceCache::RestoreAttempts& attempts = sequence.attempts_[state_pool()];
  const size_t last = std::min(cached, attempts.end_block);
  if (!use_store_ || attempts.count == kMaxRestores || last <= usable) {
    sequence.junction_edge_ = cached > usable ? cached : 0;
    return {Action::kStart};
  }
  if (const std::string& key = sequence.blocks_.Key(last - 1);
      store_.IsRestoring(state_pool(), key)) {
    store_.AddWaiter(state_pool(), key, sequence.spec_.id);
    return {Action::kWait};
  }
  std::optional<PageLease> page = snapshots_->Acquire();
  if (!page) return {Action::kOutOfPages};
  PendingRestore restore{.pool = state_pool(), .usable_pages = usable * kPagesPerBlock};
  for (size_t edge = usable + 1; edge <= last; ++edge) {
    // The ranks tell from the first candidate how much time the last would save.
    if (edge == usable + 1 || edge + kDenseCandidates > last ||
        PositionOf(edge) % snapshot_interval_ == 0) {
      restore.candidate_edges.push_back(edge);
    }
  }
  restore.tables.resize(num_pools());
  restore.tables[kPrefixPool] = std::move(hit);
  restore.tables[state_pool()].Append(*std::move(page));
  return BeginRestore(sequence, std::move(restore));
}

// If the ranks have loaded different snapshots, the page is of no use. The next attempt then asks
// for none later than the earliest of them, which is the last that all ranks may have.
RestoreOutcome CacheManager::EndSnapshotRestore(const PendingRestore& restore,
                                                const rank::Restored& restored, bool ranks_agree) {
  RestoreOutcome outcome{.sequence = restore.sequence, .pool = restore.pool, .missing_block = 0};
  if (restored.blocks() < 1 || restored.blocks() > restore.candidate_edges.size()) return outcome;
  const size_t edge = restore.candidate_edges[restored.blocks() - 1];
  outcome.missing_block = edge;
  if (!ranks_agree) return outcome;
  const PageLease& page = restore.tables[restore.pool].at(0);
  page.set_inexact(restored.exact_blocks() < restored.blocks());
  snapshots_->Publish(restore.tables[kPrefixPool], edge, page);
  snapshots_->MakePermanent(restore.tables[kPrefixPool], edge);
  const int all = PositionOf(edge) - static_cast<int>(restore.usable_pages * kPageTokens);
  const auto tokens_of = [&](int blocks) { return blocks >= restored.blocks() ? all : 0; };
  outcome.tokens = {all, tokens_of(restored.host_blocks()),
                    tokens_of(restored.host_or_peer_blocks())};
  return outcome;
}

// Returns a page for the running state of a sequence whose hit is `nodes`, if there is one to be
// had, and the snapshot that it starts from.
std::optional<CacheManager::StartingState> CacheManager::AcquireState(const PageTable& nodes) {
  std::optional<PageLease> snapshot;
  if (nodes.end() > 0) snapshot = snapshots_->Share(nodes, nodes.end() / kPagesPerBlock);
  std::optional<PageLease> page = snapshots_->Acquire();
  if (!page) return std::nullopt;
  return StartingState{*std::move(page), std::move(snapshot)};
}

// Gives a sequence that has just got its pages its running state too.
void CacheManager::StartState(SequenceCache& sequence, StartingState start) {
  Allocation& allocation = *sequence.allocation_;
  const size_t edge = allocation.published_pages / kPagesPerBlock;
  allocation.state = {.page = std::move(start.page), .planned_edges = edge};
  sequence.tokens_cut_short_ = std::max(PositionOf(sequence.junction_edge_) - PositionOf(edge), 0);
  if (!start.snapshot) return;
  if (start.snapshot->inexact()) {
    allocation.inexact = true;
    sequence.inexact_tokens_ = std::max(sequence.inexact_tokens_, PositionOf(edge));
  }
  const bool was_provisional = KeepSnapshot(sequence, edge);
  if (!was_provisional && OffersHitToStore(sequence)) SaveSnapshot(sequence, edge, /*reused=*/true);
  queued_copies_.push_back(
      MakePageCopy(state_pool(), start.snapshot->group(), allocation.state->page.group()));
  copy_sources_.Add(*std::move(start.snapshot));
}

bool CacheManager::WantsPermanentSnapshot(SequenceCache& sequence, size_t edge) const {
  const int prompt_length = sequence.spec_.prompt_length();
  if (PositionOf(edge) < prompt_length && IsNearEnd(edge, prompt_length)) return true;
  if (PositionOf(edge) % snapshot_interval_ == 0 || edge == sequence.junction_edge_) return true;
  return edge <= sequence.allocation_->claimed_blocks &&
         computing_.HasWaiters(sequence.blocks_.Key(edge - 1));
}

// No row in flight can reach an edge that is new here, so whichever row does will have been told of
// its snapshot. Nobody knows where an answer will end, so each of its edges gets a provisional one.
void CacheManager::WriteState(SequenceCache& sequence, int row_end, rank::Row& row) {
  if (!snapshots_) return;
  SequenceCache::State& state = *sequence.allocation_->state;
  if (row.has_init()) row.mutable_init()->set_state_page(state.page.group().index());
  // The later an edge is, the more its snapshot saves, so the later ones get the pages first.
  const size_t last_edge = row_end / kBlockTokens;
  for (size_t edge = last_edge;
       edge > state.planned_edges && state.pending.size() < kMaxRowSnapshots; --edge) {
    const bool permanent = WantsPermanentSnapshot(sequence, edge);
    if (!permanent && !IsNearEnd(edge, sequence.length())) continue;
    std::optional<PageLease> page = snapshots_->Acquire();
    while (!page && !state.latest.empty()) {
      state.latest.erase(state.latest.begin());
      page = snapshots_->Acquire();
    }
    if (!page) break;
    state.pending.emplace(edge, SequenceCache::PendingSnapshot{*std::move(page), permanent});
  }
  state.planned_edges = std::max(state.planned_edges, last_edge);
  for (const auto& [edge, pending] : state.pending) {
    rank::Snapshot& snapshot = *row.add_snapshots();
    snapshot.set_position(PositionOf(edge));
    snapshot.set_page(pending.page.group().index());
  }
}

// Publishes the snapshots within the first `computed` tokens, whose pages are in the tree, and
// discards the provisional ones that the sequence has left behind.
void CacheManager::PublishSnapshots(SequenceCache& sequence, int computed) {
  Allocation& allocation = *sequence.allocation_;
  SequenceCache::State& state = *allocation.state;
  const PageTable& nodes = allocation.tables[kPrefixPool];
  while (!state.pending.empty() && PositionOf(state.pending.begin()->first) <= computed) {
    const auto entry = state.pending.extract(state.pending.begin());
    entry.mapped().page.set_inexact(allocation.inexact);
    snapshots_->Publish(nodes, entry.key(), entry.mapped().page);
    if (entry.mapped().permanent) KeepSnapshot(sequence, entry.key());
    state.latest.emplace(entry.key(), snapshots_->Share(nodes, entry.key()));
  }
  std::map<size_t, PageLease>& latest = state.latest;
  while (latest.size() > 1 &&
         computed >= PositionOf(std::next(latest.begin())->first) + kUnstableTokens) {
    snapshots_->DiscardIfProvisional(nodes, latest.begin()->first);
    latest.erase(latest.begin());
  }
}

// The sequence stops here, so its latest snapshots are those from which it or a next turn goes on.
void CacheManager::ReleaseState(SequenceCache& sequence) {
  const SequenceCache::State& state = *sequence.allocation_->state;
  for (const auto& [edge, snapshot] : state.latest) KeepSnapshot(sequence, edge);
  state.VisitLeases([this](const PageLease& page) { ReleaseAfterInFlightSteps(page.Share()); });
}

// If the edge has a provisional snapshot, this makes it permanent, saves it, and returns true.
bool CacheManager::KeepSnapshot(SequenceCache& sequence, size_t edge) {
  if (!snapshots_->MakePermanent(sequence.allocation_->tables[kPrefixPool], edge)) return false;
  if (use_store_) SaveSnapshot(sequence, edge, /*reused=*/false);
  return true;
}

void CacheManager::SaveSnapshot(SequenceCache& sequence, size_t edge, bool reused) {
  const PageLease page = snapshots_->Share(sequence.allocation_->tables[kPrefixPool], edge);
  rank::Block block = sequence.blocks_.Describe(edge - 1);
  block.set_reused(reused);
  block.set_hands_off(sequence.spec_.is_stand_in);
  store_.QueueSave(std::move(block), state_pool(), {&page, 1});
}

}  // namespace shardwell
