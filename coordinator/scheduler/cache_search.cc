// How the CacheManager finds a waiting sequence's prefix: in the pools, in a sequence that is
// computing it, in a restore that is under way, or by a new restore.
#include <algorithm>
#include <string>
#include <utility>

#include "coordinator/scheduler/cache_manager.h"

namespace shardwell {
namespace {

using Action = CacheManager::RestoreDecision::Action;

}  // namespace

int CacheManager::CachedTokens(const SequenceSpec& spec) const {
  if (!spec.MayUseCache()) return 0;
  return static_cast<int>(tree_.CountMatchingPages(spec.tokens)) * kPageTokens;
}

PageTable CacheManager::Match(const SequenceCache& sequence) {
  const SequenceSpec& spec = sequence.spec_;
  return spec.MayUseCache() ? tree_.Match(spec.tokens) : PageTable();
}

CacheManager::RestoreDecision CacheManager::NextRestore(SequenceCache& sequence, PageTable& hit,
                                                        size_t spare_pages) {
  if (!sequence.spec_.MayUseCache()) return {Action::kStart};
  if (WaitForIncomingBlocks(sequence, hit)) return {Action::kWait};

  // The prefix pool comes first, since the end of its hit says which pages the others need.
  const size_t hit_blocks = hit.end() / kPagesPerBlock;
  const SequenceCache::RestoreAttempts& earlier = sequence.attempts_[kPrefixPool];
  // Other sequences may have evicted what was restored before this one's turn came.
  const size_t restorable_blocks =
      earlier.count == 0 ? sequence.blocks_.size() : earlier.cached_blocks;
  if (use_store_ && earlier.count < kMaxRestores && hit_blocks < restorable_blocks) {
    return RestorePrefix(sequence, hit, spare_pages);
  }
  for (int pool = kPrefixPool + 1; use_store_ && pool < num_paged_pools(); ++pool) {
    const SequenceCache::RestoreAttempts& attempts = sequence.attempts_[pool];
    const size_t usable_pages = policies_[pool]->UsablePages(hit, sequence.length());
    const size_t restorable_pages = std::min(hit_blocks, attempts.end_block) * kPagesPerBlock;
    if (attempts.count < kMaxRestores && usable_pages < restorable_pages) {
      hit.Truncate(restorable_pages);
      return RestoreAttachedPages(sequence, pool, hit, usable_pages, spare_pages);
    }
  }
  if (snapshots_) {
    RestoreDecision decision = RestoreSnapshot(sequence, hit);
    if (decision.action != Action::kStart) return decision;
  }
  TruncateToUsable(hit, sequence.length());
  return {Action::kStart};
}

// Cuts `hit` to its longest start for which every pool has the pages that the sequence needs. A cut
// for one pool changes what the others need, so they are all asked again.
void CacheManager::TruncateToUsable(PageTable& hit, int length) const {
  size_t end_before = 0;
  do {
    end_before = hit.end();
    for (const auto& policy : policies_) hit.Truncate(policy->UsablePages(hit, length));
    if (snapshots_) hit.Truncate(LastSnapshotEdge(hit, length) * kPagesPerBlock);
  } while (hit.end() < end_before);
}

// A sequence always waits for a restore, which ends in bounded time. It waits for another sequence
// only if that saves a whole block of work, and never for one of a worse priority.
bool CacheManager::WaitForIncomingBlocks(SequenceCache& sequence, const PageTable& hit) {
  if (!sequence.spec_.MayUseCache()) return false;
  const size_t hit_pages = hit.end();
  SequenceBlocks& blocks = sequence.blocks_;
  size_t block = hit_pages / kPagesPerBlock;
  if (block < blocks.size() && store_.IsRestoring(kPrefixPool, blocks.Key(block))) {
    store_.AddWaiter(kPrefixPool, blocks.Key(block), sequence.spec_.id);
    return true;
  }
  if (snapshots_) return WaitForIncomingSnapshot(sequence, hit);
  while (block < blocks.size() && IsWorthWaitingFor(sequence, block)) ++block;
  if (block * kPagesPerBlock < hit_pages + kPagesPerBlock) return false;
  computing_.AddWaiter(blocks.Key(block - 1), sequence.spec_.id);
  return true;
}

// Returns whether a sequence of no worse priority is about to compute this block of a waiting one.
bool CacheManager::IsWorthWaitingFor(SequenceCache& sequence, size_t block) const {
  const std::optional<QueueOrder> owner = computing_.OwnerOf(sequence.blocks_.Key(block));
  return owner && owner->first <= sequence.spec_.priority;
}

std::optional<int> CacheManager::TokensUntilAwaited(SequenceCache& sequence, int start) const {
  for (size_t block = start / kBlockTokens; block < sequence.allocation_->claimed_blocks; ++block) {
    if (computing_.HasWaiters(sequence.blocks_.Key(block))) {
      return static_cast<int>((block + 1) * kBlockTokens) - start;
    }
  }
  return std::nullopt;
}

// Begins a restore, into the prefix pool, of all the sequence's whole blocks beyond `hit`.
CacheManager::RestoreDecision CacheManager::RestorePrefix(SequenceCache& sequence, PageTable& hit,
                                                          size_t spare_pages) {
  RetentionPolicy& policy = *policies_[kPrefixPool];
  const size_t hit_pages = hit.end();
  // What is restored must still be cached when the sequence starts, so the restore waits until the
  // sequence could start.
  if (policy.EndForAdmission(hit, sequence.length()) > policy.ReachableEnd(hit, spare_pages) ||
      !policy.Grow(hit, sequence.blocks_.size() * kPagesPerBlock)) {
    return {Action::kOutOfPages};
  }
  PendingRestore restore{.pool = kPrefixPool, .first_page = hit_pages, .usable_pages = hit_pages};
  restore.tables.resize(num_pools());
  restore.tables[kPrefixPool] = std::move(hit);
  return BeginRestore(sequence, std::move(restore));
}

// Begins or joins a restore of the pages that `pool` needs for all of `hit` to be usable, and not
// only its first `usable_pages`. `hit` ends at the edge of a block.
CacheManager::RestoreDecision CacheManager::RestoreAttachedPages(SequenceCache& sequence, int pool,
                                                                 PageTable& hit,
                                                                 size_t usable_pages,
                                                                 size_t spare_pages) {
  const std::string& last_key = sequence.blocks_.Key(hit.end() / kPagesPerBlock - 1);
  if (store_.IsRestoring(pool, last_key)) {
    store_.AddWaiter(pool, last_key, sequence.spec_.id);
    return {Action::kWait};
  }
  RetentionPolicy& policy = *policies_[pool];
  PageTable table(policy.FirstPageAfterHit(hit.end(), sequence.length()));
  if (hit.end() > policy.ReachableEnd(table, spare_pages) || !policy.Grow(table, hit.end())) {
    return {Action::kOutOfPages};
  }
  PendingRestore restore{.pool = pool, .first_page = table.first(), .usable_pages = usable_pages};
  restore.tables.resize(num_pools());
  restore.tables[kPrefixPool] = std::move(hit);
  restore.tables[pool] = std::move(table);
  return BeginRestore(sequence, std::move(restore));
}

// Adds the sequence's identity to `restore`, counts the attempt, and has the sequence wait for it.
CacheManager::RestoreDecision CacheManager::BeginRestore(SequenceCache& sequence,
                                                         PendingRestore restore) {
  restore.sequence = sequence.spec_.id;
  restore.tokens = sequence.spec_.tokens;
  ++sequence.attempts_[restore.pool].count;
  return {Action::kWait, store_.BeginRestore(std::move(restore), sequence.blocks_)};
}

std::optional<RestoreOutcome> CacheManager::EndRestore(const rank::Restored& restored,
                                                       bool ranks_agree,
                                                       std::vector<SequenceId>& woken) {
  std::optional<PendingRestore> restore = store_.EndRestore(restored.id(), woken);
  if (!restore) return std::nullopt;
  if (restore->pool == state_pool()) return EndSnapshotRestore(*restore, restored, ranks_agree);
  PageTable& table = restore->tables[restore->pool];
  const size_t first = restore->first_page;
  // Returns the entry at which the restore's first `blocks` end. A rank may send any number.
  const auto end_of = [&](int64_t blocks) {
    const size_t end = (first / kPagesPerBlock + std::max<int64_t>(blocks, 0)) * kPagesPerBlock;
    return std::clamp(end, first, table.end());
  };
  const size_t loaded_end = end_of(restored.blocks());
  const size_t exact_end = end_of(restored.exact_blocks());
  const RetentionPolicy::Prefix prefix{restore->tokens, restore->tables[kPrefixPool]};
  for (size_t index = first; index < loaded_end; ++index) {
    table.at(index).set_inexact(index >= exact_end);
    auto published = policies_[restore->pool]->Publish(prefix, index, table.at(index).group());
    if (published.replacement) table.Replace(index, *std::move(published.replacement));
  }

  RestoreOutcome outcome{.sequence = restore->sequence, .pool = restore->pool};
  if (restore->pool == kPrefixPool) outcome.cached_blocks = loaded_end / kPagesPerBlock;
  // With recurrent layers, the hit grows only by the restore of a snapshot.
  if (snapshots_) return outcome;
  // Any start of a prefix is a hit, but a hit needs all of the pages that another pool asked for.
  if (restore->pool != kPrefixPool && loaded_end < table.end()) {
    outcome.missing_block = loaded_end / kPagesPerBlock;
    return outcome;
  }
  const auto all = static_cast<int>((loaded_end - restore->usable_pages) * kPageTokens);
  const auto tokens_of = [&](int blocks) {
    if (blocks >= restored.blocks()) return all;
    return static_cast<int>((end_of(blocks) - first) * kPageTokens);
  };
  outcome.tokens = {all, tokens_of(restored.host_blocks()),
                    tokens_of(restored.host_or_peer_blocks())};
  return outcome;
}

std::optional<rank::Restore> CacheManager::NextPrefetch(SequenceCache& sequence) {
  if (!use_store_ || sequence.prefetch_considered_) return std::nullopt;
  sequence.prefetch_considered_ = true;
  if (sequence.attempts_[kPrefixPool].count > 0 || !sequence.spec_.MayUseCache()) {
    return std::nullopt;
  }
  // Matching also counts as a use of the cached part, which the sequence will need soon.
  const size_t hit_blocks = Match(sequence).end() / kPagesPerBlock;
  rank::Restore prefetch;
  for (size_t block = hit_blocks; block < sequence.blocks_.size(); ++block) {
    const std::string& key = sequence.blocks_.Key(block);
    if (computing_.OwnerOf(key) || store_.IsRestoring(kPrefixPool, key)) continue;
    *prefetch.add_blocks() = sequence.blocks_.Describe(block);
  }
  if (prefetch.blocks().empty()) return std::nullopt;
  return prefetch;
}

}  // namespace shardwell
