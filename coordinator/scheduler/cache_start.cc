// CacheManager::Start: how a waiting sequence gets its first pages, on top of its prefix hit.
#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "coordinator/scheduler/cache_manager.h"
#include "coordinator/scheduler/plan_encoding.h"

namespace shardwell {
namespace {

// Returns the index of the first inexact page of `table` before `end`, or else `end`.
size_t FirstInexactPage(const PageTable& table, size_t end) {
  for (size_t index = table.first(); index < end; ++index) {
    if (table.at(index).inexact()) return index;
  }
  return end;
}

}  // namespace

std::optional<int> CacheManager::Start(SequenceCache& sequence, PageTable hit,
                                       const SequenceCache* leader, size_t spare_pages) {
  const int length = sequence.length();
  std::vector<PageTable> tables;
  tables.reserve(num_paged_pools());
  for (const auto& policy : policies_) tables.push_back(policy->ShareHit(hit, length));
  hit.Clear();
  // A recurrent state starts at a snapshot, so the pages after that one are of no use.
  std::optional<LastPages> last_pages;
  if (!snapshots_) last_pages = FindLastPagesToCopy(sequence, tables, leader);
  const size_t shared_pages = tables[kPrefixPool].end();

  // A copy holds its source as well as its target. If there is no room for both, the sequence
  // computes its last page instead.
  if (!FitsForAdmission(tables, length, spare_pages)) last_pages.reset();
  if (!FitsForAdmission(tables, length, spare_pages)) return std::nullopt;
  std::optional<StartingState> state;
  if (snapshots_) {
    state = AcquireState(tables[kPrefixPool]);
    if (!state) return std::nullopt;
  }
  for (int pool = 0; pool < num_paged_pools(); ++pool) {
    RetentionPolicy& policy = *policies_[pool];
    if (!policy.Grow(tables[pool], policy.EndForAdmission(tables[pool], length))) {
      return std::nullopt;
    }
  }

  int computed = static_cast<int>(shared_pages * kPageTokens);
  if (last_pages) {
    for (int pool = 0; pool < num_paged_pools(); ++pool) {
      PageLease& source = last_pages->by_pool[pool];
      queued_copies_.push_back(
          MakePageCopy(pool, source.group(), tables[pool].at(shared_pages).group()));
      copy_sources_.Add(std::move(source));
    }
    computed = length - 1;
  }
  sequence.allocation_ = {.tables = std::move(tables),
                          .sent_ends = std::vector<size_t>(num_paged_pools()),
                          .published_pages = shared_pages,
                          .inexact = last_pages && last_pages->inexact};
  NoteInexactHit(sequence, computed);
  ClaimBlocksToCompute(sequence);
  if (OffersHitToStore(sequence)) SaveReusedBlocks(sequence, sequence.spec_.is_stand_in);
  if (state) StartState(sequence, *std::move(state));
  sequence.has_started_ = true;
  return computed;
}

// A sequence always computes its last token, for the logits, and a shared page is never written. So
// if some page already holds the sequence's last tokens, the sequence needs a copy of it. That page
// is either the last of the hit, which is then removed from `tables`, or the partly filled page at
// the end of the leader's prompt.
std::optional<CacheManager::LastPages> CacheManager::FindLastPagesToCopy(
    const SequenceCache& sequence, std::vector<PageTable>& tables, const SequenceCache* leader) {
  const size_t hit_pages = tables[kPrefixPool].end();
  LastPages last_pages;
  if (hit_pages * kPageTokens == sequence.length()) {
    for (PageTable& table : tables) {
      last_pages.by_pool.push_back(table.at(hit_pages - 1).Share());
      table.Truncate(hit_pages - 1);
    }
    last_pages.inexact = std::ranges::any_of(last_pages.by_pool, &PageLease::inexact);
    return last_pages;
  }
  const int prompt_length = sequence.spec_.prompt_length();
  if (leader == nullptr || sequence.length() != prompt_length ||
      hit_pages != prompt_length / kPageTokens) {
    return std::nullopt;
  }
  for (const PageTable& table : leader->allocation_->tables) {
    // The leader may have run so far ahead that it has released the page.
    if (table.first() > hit_pages) return std::nullopt;
    last_pages.by_pool.push_back(table.at(hit_pages).Share());
  }
  last_pages.inexact = leader->allocation_->inexact;
  return last_pages;
}

bool CacheManager::FitsForAdmission(const std::vector<PageTable>& tables, int length,
                                    size_t spare_pages) const {
  for (int pool = 0; pool < num_paged_pools(); ++pool) {
    const RetentionPolicy& policy = *policies_[pool];
    const PageTable& table = tables[pool];
    if (policy.EndForAdmission(table, length) > policy.ReachableEnd(table, spare_pages)) {
      return false;
    }
  }
  return true;
}

std::optional<size_t> CacheManager::FewestToRelease(const SequenceCache& sequence,
                                                    std::span<const SequenceCache* const> running,
                                                    size_t spare_pages) {
  const int length = sequence.length();
  PageTable hit = Match(sequence);
  // The page with the last token is the sequence's own, even if the hit has it.
  hit.Truncate((length - 1) / kPageTokens);
  TruncateToUsable(hit, length);
  size_t fewest = 0;
  for (int pool = 0; pool < num_paged_pools(); ++pool) {
    const PageAllocator& allocator = allocators_[pool];
    // Holding the hit keeps its pages from counting as free.
    const PageTable table = policies_[pool]->ShareHit(hit, length);
    const size_t needed = policies_[pool]->EndForAdmission(table, length) - table.end();
    size_t available = allocator.available();
    absl::flat_hash_map<PageGroup, int> released_leases;
    const auto release = [&](std::span<const PageLease> leases) {
      for (const PageLease& lease : leases) {
        if (!lease.IsFrom(allocator)) continue;
        const int holders = allocator.leases(lease.group());
        if (holders == 1 || ++released_leases[lease.group()] == holders) ++available;
      }
    };
    for (const PinnedPages& pins : step_pins_) release(pins.leases());
    store_.VisitSaveLeases(release);
    // A sequence that is released no longer needs its spare page.
    size_t count = 0;
    for (; available < needed + spare_pages - std::min(count, spare_pages); ++count) {
      if (count == running.size()) return std::nullopt;
      release(running[count]->allocation_->tables[pool].leases());
    }
    fewest = std::max(fewest, count);
  }
  return fewest;
}

// Marks a starting sequence as inexact if any page of its hit is, and counts its `computed` tokens
// from the first such page on.
void CacheManager::NoteInexactHit(SequenceCache& sequence, int computed) {
  Allocation& allocation = *sequence.allocation_;
  size_t exact_pages = allocation.published_pages;
  for (const PageTable& table : allocation.tables) {
    exact_pages = FirstInexactPage(table, exact_pages);
  }
  allocation.inexact |= exact_pages < allocation.published_pages;
  if (!allocation.inexact) return;
  sequence.inexact_tokens_ =
      std::max(sequence.inexact_tokens_, computed - static_cast<int>(exact_pages * kPageTokens));
}

// Lets later sequences wait for the whole blocks that a starting sequence is about to compute.
void CacheManager::ClaimBlocksToCompute(SequenceCache& sequence) {
  Allocation& allocation = *sequence.allocation_;
  // A constrained sequence's last token may wait for a slow mask, and nobody should wait with it.
  allocation.claimed_blocks = (sequence.length() - (sequence.spec_.masks ? 1 : 0)) / kBlockTokens;
  for (size_t block = allocation.published_pages / kPagesPerBlock;
       block < allocation.claimed_blocks; ++block) {
    computing_.Claim(sequence.blocks_.Key(block), QueueOrderOf(sequence.spec_));
  }
}

// Returns whether a starting sequence's hit is a new use of its blocks, which the store should
// know.
bool CacheManager::OffersHitToStore(const SequenceCache& sequence) const {
  return use_store_ && !sequence.has_started_ && !sequence.spec_.fork_of;
}

// The store may have dropped or collected the blocks of a hit, and those that the sequence will
// save are of no use without them.
void CacheManager::SaveReusedBlocks(SequenceCache& sequence, bool hands_off) {
  if (!use_store_) return;
  const Allocation& allocation = *sequence.allocation_;
  for (size_t index = 0; index < allocation.published_pages / kPagesPerBlock; ++index) {
    const size_t first = index * kPagesPerBlock;
    for (int pool = 0; pool < num_paged_pools(); ++pool) {
      const PageTable& table = allocation.tables[pool];
      if (first < table.first()) continue;
      rank::Block block = sequence.blocks_.Describe(index);
      block.set_reused(true);
      block.set_hands_off(hands_off);
      store_.QueueSave(std::move(block), pool, table.Slice(first, first + kPagesPerBlock));
    }
  }
}

}  // namespace shardwell
