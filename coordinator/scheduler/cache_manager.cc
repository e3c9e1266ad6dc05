// What the CacheManager does for running sequences and their steps, and its audit. What it does for
// waiting sequences is in cache_search.cc and cache_start.cc, and for recurrent states in
// cache_snapshots.cc.
#include "coordinator/scheduler/cache_manager.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "coordinator/scheduler/last_window_policy.h"
#include "coordinator/scheduler/plan_encoding.h"
#include "coordinator/scheduler/whole_prefix_policy.h"

namespace shardwell {
namespace {

std::deque<PageAllocator> MakeAllocators(std::span<const PoolOptions> pools) {
  CHECK(!pools.empty());
  std::deque<PageAllocator> allocators;
  for (const PoolOptions& pool : pools) allocators.emplace_back(pool.pages);
  return allocators;
}

// `holders` counts the known leases on each of the pool's pages that has any.
absl::Status AuditPool(const PageAllocator& allocator,
                       const absl::flat_hash_map<PageGroup, int>& holders, size_t published) {
  const auto check_page = [&](PageGroup page, int expected) {
    if (allocator.leases(page) == expected) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("page ", page.index(), " has ", allocator.leases(page),
                                            " leases but ", expected, " holders"));
  };
  for (const auto& [page, count] : holders) RETURN_IF_ERROR(check_page(page, count));

  const PageCounts counts = allocator.counts();
  const int held = static_cast<int>(holders.size());
  if (counts.held == held && counts.free + counts.cached + held == allocator.total() &&
      published >= counts.cached && published <= counts.cached + held) {
    return absl::OkStatus();
  }
  // Only an audit that has failed reads the whole pool, to name the page that has leaked.
  for (uint32_t index = 0; index < allocator.total(); ++index) {
    if (!holders.contains(PageGroup(index))) RETURN_IF_ERROR(check_page(PageGroup(index), 0));
  }
  return absl::InternalError(
      absl::StrCat(counts.free, " free, ", counts.cached, " cached and ", held, " held pages, ",
                   published, " of them published, are not the pool of ", allocator.total()));
}

}  // namespace

CacheManager::CacheManager(std::span<const PoolOptions> pools, bool use_store, uint64_t epoch)
    : use_store_(use_store),
      snapshot_interval_(pools.back().snapshot_interval),
      allocators_(MakeAllocators(pools)),
      tree_(allocators_[kPrefixPool],
            [this](PageGroup node) {
              for (const auto& policy : policies_) policy->OnNodeEvicted(node);
              if (snapshots_) snapshots_->Discard(node);
            }),
      store_(epoch, pools.size()) {
  for (int pool = 0; pool < num_pools(); ++pool) {
    CHECK_EQ(pools[pool].retention == Retention::kWholePrefix, pool == kPrefixPool);
    CHECK(IsPaged(pools[pool].retention) || pool == num_pools() - 1);
    ManagePool(pools[pool], allocators_[pool]);
  }
}

void CacheManager::ManagePool(const PoolOptions& options, PageAllocator& allocator) {
  switch (options.retention) {
    case Retention::kWholePrefix:
      policies_.push_back(std::make_unique<WholePrefixPolicy>(allocator, tree_));
      break;
    case Retention::kLastWindow:
      policies_.push_back(std::make_unique<LastWindowPolicy>(allocator, options.window));
      break;
    case Retention::kSnapshot:
      snapshots_.emplace(allocator);
      break;
  }
}

int64_t CacheManager::MaxSequenceTokens() const {
  size_t pages = RetentionPolicy::kUnlimitedPages;
  for (const auto& policy : policies_) pages = std::min(pages, policy->MaxSequencePages());
  return static_cast<int64_t>(pages) * kPageTokens;
}

std::optional<int> CacheManager::Reserve(SequenceCache& sequence, const RowRequest& row,
                                         size_t spare_pages) {
  std::vector<PageTable>& tables = sequence.allocation_->tables;
  const auto end_for = [&row](int tokens) {
    return PagesFor(std::min(row.start + tokens, row.position_limit));
  };
  int tokens = row.tokens;
  for (int pool = 0; pool < num_paged_pools(); ++pool) {
    const RetentionPolicy& policy = *policies_[pool];
    // The row's first token may take the spare pages, but the others may not.
    if (end_for(1) > policy.EndForRow(tables[pool], /*spare_pages=*/0)) return std::nullopt;
    const auto limit = static_cast<int>(policy.EndForRow(tables[pool], spare_pages) * kPageTokens);
    tokens = std::clamp(limit - row.start, 1, tokens);
  }
  for (int pool = 0; pool < num_paged_pools(); ++pool) {
    if (!policies_[pool]->Grow(tables[pool], end_for(tokens))) return std::nullopt;
  }
  return tokens;
}

void CacheManager::WritePageTables(SequenceCache& sequence, rank::Row& row) {
  Allocation& allocation = *sequence.allocation_;
  for (int pool = 0; pool < allocation.tables.size(); ++pool) {
    const PageTable& table = allocation.tables[pool];
    const size_t first_unsent = std::max(allocation.sent_ends[pool], table.first());
    AddPageTable(pool, first_unsent, table.Slice(first_unsent, table.end()), row);
    allocation.sent_ends[pool] = table.end();
  }
}

void CacheManager::ResendPageTables(SequenceCache& sequence) {
  std::ranges::fill(sequence.allocation_->sent_ends, 0);
}

std::vector<SequenceId> CacheManager::Publish(SequenceCache& sequence, int computed) {
  Allocation& allocation = *sequence.allocation_;
  std::vector<SequenceId> woken;
  while (allocation.published_pages < computed / kPageTokens) {
    const size_t index = allocation.published_pages++;
    PublishPage(sequence, index);
    const size_t block = index / kPagesPerBlock;
    if ((index + 1) % kPagesPerBlock == 0 && block < allocation.claimed_blocks) {
      computing_.Release(sequence.blocks_.Key(block), QueueOrderOf(sequence.spec_), woken);
    }
  }
  if (snapshots_) PublishSnapshots(sequence, computed);
  // The steps in flight start at `computed` or later, so they read none of the pages released here.
  for (int pool = 0; pool < num_paged_pools(); ++pool) {
    policies_[pool]->ReleaseUnneeded(allocation.tables[pool], computed);
  }
  return woken;
}

// Publishes entry `index` of each of the sequence's tables. Whoever is first to publish the last
// page of a block saves that block.
void CacheManager::PublishPage(SequenceCache& sequence, size_t index) {
  Allocation& allocation = *sequence.allocation_;
  for (const PageTable& table : allocation.tables) table.at(index).set_inexact(allocation.inexact);
  const RetentionPolicy::Prefix prefix{sequence.spec_.tokens, allocation.tables[kPrefixPool]};
  for (int pool = 0; pool < num_paged_pools(); ++pool) {
    PageTable& table = allocation.tables[pool];
    auto [added, replacement] = policies_[pool]->Publish(prefix, index, table.at(index).group());
    if (replacement) {
      if (replacement->inexact() && !allocation.inexact) {
        allocation.inexact = true;
        sequence.inexact_tokens_ = std::max(sequence.inexact_tokens_, kPageTokens);
      }
      ReleaseAfterInFlightSteps(table.Replace(index, *std::move(replacement)));
      allocation.sent_ends[pool] = std::min(allocation.sent_ends[pool], index);
    }
    // A block that the pool already had may have left the host tier, where another group needs it.
    if ((added || sequence.spec_.is_stand_in) && use_store_ && (index + 1) % kPagesPerBlock == 0) {
      SaveBlock(sequence, pool, index / kPagesPerBlock, /*reused=*/!added);
    }
  }
}

// Queues the save of a block that the sequence has just computed.
void CacheManager::SaveBlock(SequenceCache& sequence, int pool, size_t block_index, bool reused) {
  const size_t first = block_index * kPagesPerBlock;
  const size_t end = first + kPagesPerBlock;
  rank::Block block = sequence.blocks_.Describe(block_index);
  block.set_reused(reused);
  block.set_hands_off(sequence.spec_.is_stand_in);
  // The block has been passed if a hit on all of the sequence's whole blocks would not need it.
  const size_t longest_hit = sequence.blocks_.size() * kPagesPerBlock;
  block.set_behind_window(end <=
                          policies_[pool]->FirstPageAfterHit(longest_hit, sequence.length()));
  store_.QueueSave(std::move(block), pool, sequence.allocation_->tables[pool].Slice(first, end));
}

std::vector<SequenceId> CacheManager::Release(SequenceCache& sequence) {
  const Allocation& allocation = *sequence.allocation_;
  std::vector<SequenceId> woken;
  for (size_t block = allocation.published_pages / kPagesPerBlock;
       block < allocation.claimed_blocks; ++block) {
    computing_.Release(sequence.blocks_.Key(block), QueueOrderOf(sequence.spec_), woken);
  }
  for (const PageTable& table : allocation.tables) {
    for (const PageLease& page : table.leases()) ReleaseAfterInFlightSteps(page.Share());
  }
  if (snapshots_) ReleaseState(sequence);
  sequence.allocation_.reset();
  // A preempted sequence may find in the store what it has saved meanwhile.
  std::ranges::fill(sequence.attempts_, SequenceCache::RestoreAttempts());
  sequence.prefetch_considered_ = false;
  sequence.snapshot_waits_ = 0;
  return woken;
}

// Keeps `lease` until the steps that are in flight at this moment have ended.
void CacheManager::ReleaseAfterInFlightSteps(PageLease lease) {
  if (!step_pins_.empty()) step_pins_.back().Add(std::move(lease));
}

void CacheManager::BeginStep(rank::StepPlan& plan) {
  plan.mutable_copies()->Add(queued_copies_.begin(), queued_copies_.end());
  queued_copies_.clear();
  step_pins_.push_back(std::exchange(copy_sources_, {}));
  store_.TakeSaves(plan);
}

PinnedPages CacheManager::EndStep() {
  PinnedPages pins = std::move(step_pins_.front());
  step_pins_.pop_front();
  return pins;
}

absl::Status CacheManager::Audit(std::span<const SequenceCache* const> running) const {
  if (running.empty() && !computing_.empty()) return absl::InternalError("a claim has no owner");
  for (int pool = 0; pool < num_pools(); ++pool) {
    absl::flat_hash_map<PageGroup, int> holders;
    const auto count = [&](std::span<const PageLease> leases) {
      for (const PageLease& lease : leases) {
        if (lease.IsFrom(allocators_[pool])) ++holders[lease.group()];
      }
    };
    for (const SequenceCache* sequence : running) {
      const Allocation& allocation = *sequence->allocation_;
      if (pool < num_paged_pools()) {
        count(allocation.tables[pool].leases());
      } else {
        allocation.state->VisitLeases([&](const PageLease& page) { count({&page, 1}); });
      }
    }
    count(copy_sources_.leases());
    for (const PinnedPages& pins : step_pins_) count(pins.leases());
    store_.VisitLeases(count);
    const size_t published =
        pool < num_paged_pools() ? policies_[pool]->published_pages() : snapshots_->size();
    const absl::Status status = AuditPool(allocators_[pool], holders, published);
    if (!status.ok()) return Annotate(status, absl::StrCat("pool ", pool));
  }
  return absl::OkStatus();
}

}  // namespace shardwell
