// Decides which pages each sequence of one group uses, and what moves between the pools and the
// tiers below them. The Scheduler decides who runs, and asks this class for the memory.
//
// A sequence goes through these calls:
//
//   waiting:  Match, then NextRestore (again after each wait), then Start
//   running:  Reserve, WritePageTables and WriteState for each row, and Publish at its commit
//   ended or preempted:  Release
//
// Invariants:
// - A page is published only when every rank has filled it, and is never written afterwards.
// - A page is reused only when every step, export and restore that names it has ended.
// - A sequence's published pages in the prefix pool are one path of the radix tree.
// - A restore fills the cache, not a sequence. The sequence that caused it waits, and then starts
//   like any other hit.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_CACHE_MANAGER_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_CACHE_MANAGER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/scheduler/block_claims.h"
#include "coordinator/scheduler/page_group.h"
#include "coordinator/scheduler/page_table.h"
#include "coordinator/scheduler/pool_options.h"
#include "coordinator/scheduler/radix_cache.h"
#include "coordinator/scheduler/retention_policy.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/sequence_cache.h"
#include "coordinator/scheduler/snapshot_cache.h"
#include "coordinator/scheduler/store_traffic.h"
#include "proto/step.pb.h"

namespace shardwell {

// Owns a PageAllocator for each pool and a RetentionPolicy or a SnapshotCache for it, the radix
// tree, and the traffic with the store. Where a function takes `spare_pages`, it leaves that many
// pages of each pool of KV free or cached. The class is not thread-safe.
class CacheManager {
 public:
  // What a waiting sequence must do before it starts.
  struct RestoreDecision {
    enum class Action : uint8_t {
      kStart,       // Nothing more can be had: it starts on its hit.
      kWait,        // It waits until Publish, Release or EndRestore returns its id.
      kOutOfPages,  // It needs a restore for which there are no pages yet.
    };
    Action action;
    // If the sequence waits for a restore of its own, this must be sent to every rank.
    std::optional<rank::Restore> restore;
  };

  // The tokens that a sequence would like to compute in a step.
  struct RowRequest {
    // The position of the first, if the steps in flight accept all their drafts.
    int start = 0;
    int tokens = 0;
    // The sequence never computes this position or a later one.
    int position_limit = 0;
  };

  // `use_store` says whether the ranks have a host tier, a store or both.
  CacheManager(std::span<const PoolOptions> pools, bool use_store, uint64_t epoch);
  CacheManager(const CacheManager&) = delete;
  CacheManager& operator=(const CacheManager&) = delete;

  // Returns the most tokens that one sequence could compute if it had the pools to itself.
  int64_t MaxSequenceTokens() const;
  // Returns how many of the sequence's first tokens the radix tree has the KV of, whether or not
  // the other pools have what a hit there needs. It changes nothing.
  int CachedTokens(const SequenceSpec& spec) const;

  // Returns the radix nodes of the longest cached prefix that a waiting sequence may use.
  PageTable Match(const SequenceCache& sequence);

  // Makes the sequence wait, and returns true, if the blocks after `hit` are already on their way.
  // NextRestore begins with this.
  bool WaitForIncomingBlocks(SequenceCache& sequence, const PageTable& hit);

  // Decides whether the sequence can get a longer hit than `hit`, which came from Match: from a
  // running sequence that is computing it, from a restore under way, or by a restore of its own.
  // For kStart, `hit` is cut to what every pool has the pages for. Otherwise it is of no more use.
  RestoreDecision NextRestore(SequenceCache& sequence, PageTable& hit, size_t spare_pages);

  // Returns a message that brings a waiting sequence's missing blocks to the host tier, at most
  // once for each wait. A prefetch takes no pages.
  std::optional<rank::Restore> NextPrefetch(SequenceCache& sequence);

  // Gives the sequence the pages of `hit`, and those that its pools require for admission. `leader`
  // is the running sequence that it is a fork of, if that has computed the prompt, and otherwise
  // null. Returns the number of tokens that need no computing, or nothing if pages are too few.
  std::optional<int> Start(SequenceCache& sequence, PageTable hit, const SequenceCache* leader,
                           size_t spare_pages);

  // Returns how many of the `running` sequences, from the first on, must be released for a waiting
  // one to fit once the steps and saves under way have ended, or nothing if all are not enough.
  std::optional<size_t> FewestToRelease(const SequenceCache& sequence,
                                        std::span<const SequenceCache* const> running,
                                        size_t spare_pages);

  // Returns how many tokens a running sequence must compute, from position `start` on, to complete
  // the next block that another waits for, if there is one.
  std::optional<int> TokensUntilAwaited(SequenceCache& sequence, int start) const;

  // Gets a running sequence the pages for a row. Returns for how many of the row's tokens it has
  // pages, which may be fewer than it asked for, or nothing if the row cannot run. `spare_pages`
  // only shortens a row, and never refuses it.
  std::optional<int> Reserve(SequenceCache& sequence, const RowRequest& row, size_t spare_pages);

  // Adds to `row` the entries of the sequence's page tables that the ranks do not have yet.
  static void WritePageTables(SequenceCache& sequence, rank::Row& row);
  // Adds to `row` the page of the sequence's recurrent state, if it has one and the row a SlotInit,
  // and the snapshots to take. The row and those in flight compute no position from `row_end` on.
  void WriteState(SequenceCache& sequence, int row_end, rank::Row& row);
  // Notes that the sequence's slot begins again, and so loses its page tables.
  static void ResendPageTables(SequenceCache& sequence);

  // Offers the whole pages among the first `computed` tokens, which every rank has confirmed, to
  // other sequences, and queues a save for each block that this completes. Returns the sequences
  // that waited for those blocks.
  std::vector<SequenceId> Publish(SequenceCache& sequence, int computed);

  // Offers the whole blocks that a running sequence has published to the lower tiers again.
  // `hands_off` is as in rank::Block.
  void SaveReusedBlocks(SequenceCache& sequence, bool hands_off);

  // Takes back a running sequence's pages, once the steps in flight have ended. Returns the
  // sequences that waited for blocks that it will not compute after all.
  std::vector<SequenceId> Release(SequenceCache& sequence);

  // Adds the queued page copies and saves to the plan of a step that is being sent.
  void BeginStep(rank::StepPlan& plan);
  // Ends the oldest step in flight. The pages that it pinned are released with the result.
  [[nodiscard]] PinnedPages EndStep();
  // Releases the pages of the oldest plan with saves, once every rank has exported them.
  void EndExport() { store_.EndExport(); }
  // Publishes the blocks that every rank has loaded, and appends the other sequences that waited
  // for them to `woken`. Returns nothing if the restore is unknown. The first two arguments are as
  // in Scheduler::CommitRestore.
  std::optional<RestoreOutcome> EndRestore(const rank::Restored& restored, bool ranks_agree,
                                           std::vector<SequenceId>& woken);

  // Frees the cached pages that nobody holds.
  void EvictCachedPages() { tree_.EvictAll(); }

  // Checks that the only leases are those of the `running` sequences and of the steps, saves and
  // restores under way, and that every other page is free or cached. The time that a successful
  // audit takes grows with the number of leases, and not with the size of the pools.
  absl::Status Audit(std::span<const SequenceCache* const> running) const;

  // Returns whether copies or saves wait for a step.
  bool has_queued_work() const { return !queued_copies_.empty() || store_.has_queued_saves(); }
  bool saves_pin_pages() const { return store_.saves_pin_pages(); }
  // These are as in StoreTraffic.
  uint64_t exports_planned() const { return store_.exports_planned(); }
  uint64_t exports_ended() const { return store_.exports_ended(); }
  size_t num_restores() const { return store_.num_restores(); }
  int num_pools() const { return static_cast<int>(allocators_.size()); }
  // Returns whether any running sequence has whole blocks left to compute.
  bool has_claims() const { return !computing_.empty(); }
  bool has_states() const { return snapshots_.has_value(); }
  const PageAllocator& allocator(int pool) const { return allocators_[pool]; }

 private:
  using Allocation = SequenceCache::Allocation;

  // The number of restores that one wait may make for a pool. For a pool other than the prefix
  // pool, each asks for the pages of a shorter hit than the one before.
  static constexpr int kMaxRestores = 3;

  // The page for a starting sequence's recurrent state, and the snapshot of its hit, if it has one.
  struct StartingState {
    PageLease page;
    std::optional<PageLease> snapshot;
  };

  // The page, in each pool, that holds the KV of a starting sequence's last tokens.
  struct LastPages {
    std::vector<PageLease> by_pool;
    bool inexact = false;
  };

  // The pools of KV come first, and then the pool of states, if the model has one.
  int num_paged_pools() const { return static_cast<int>(policies_.size()); }
  int state_pool() const { return num_paged_pools(); }

  // These are defined in cache_search.cc.
  bool IsWorthWaitingFor(SequenceCache& sequence, size_t block) const;
  RestoreDecision RestorePrefix(SequenceCache& sequence, PageTable& hit, size_t spare_pages);
  RestoreDecision RestoreAttachedPages(SequenceCache& sequence, int pool, PageTable& hit,
                                       size_t usable_pages, size_t spare_pages);
  RestoreDecision BeginRestore(SequenceCache& sequence, PendingRestore restore);
  void TruncateToUsable(PageTable& hit, int length) const;

  // These are defined in cache_start.cc.
  static std::optional<LastPages> FindLastPagesToCopy(const SequenceCache& sequence,
                                                      std::vector<PageTable>& tables,
                                                      const SequenceCache* leader);
  bool FitsForAdmission(const std::vector<PageTable>& tables, int length, size_t spare_pages) const;
  static void NoteInexactHit(SequenceCache& sequence, int computed);
  void ClaimBlocksToCompute(SequenceCache& sequence);
  bool OffersHitToStore(const SequenceCache& sequence) const;

  // These are defined in cache_snapshots.cc.
  size_t LastSnapshotEdge(const PageTable& hit, int length) const;
  bool WaitForIncomingSnapshot(SequenceCache& sequence, const PageTable& hit);
  RestoreDecision RestoreSnapshot(SequenceCache& sequence, PageTable& hit);
  RestoreOutcome EndSnapshotRestore(const PendingRestore& restore, const rank::Restored& restored,
                                    bool ranks_agree);
  std::optional<StartingState> AcquireState(const PageTable& nodes);
  void StartState(SequenceCache& sequence, StartingState start);
  bool WantsPermanentSnapshot(SequenceCache& sequence, size_t edge) const;
  void PublishSnapshots(SequenceCache& sequence, int computed);
  void ReleaseState(SequenceCache& sequence);
  bool KeepSnapshot(SequenceCache& sequence, size_t edge);
  void SaveSnapshot(SequenceCache& sequence, size_t edge, bool reused);

  // These are defined in cache_manager.cc.
  void ManagePool(const PoolOptions& options, PageAllocator& allocator);
  void PublishPage(SequenceCache& sequence, size_t index);
  void SaveBlock(SequenceCache& sequence, int pool, size_t block_index, bool reused);
  void ReleaseAfterInFlightSteps(PageLease lease);

  const bool use_store_;
  const int snapshot_interval_;
  // The allocators are indexed by pool, and outlive every member that holds leases.
  std::deque<PageAllocator> allocators_;
  RadixCache tree_;
  // The policies are indexed by pool.
  std::vector<std::unique_ptr<RetentionPolicy>> policies_;
  std::optional<SnapshotCache> snapshots_;
  StoreTraffic store_;
  // The blocks that running sequences have yet to compute.
  BlockClaims<QueueOrder> computing_;
  // The copies for the step that is being planned, and the pages that they read.
  std::vector<rank::PageCopy> queued_copies_;
  PinnedPages copy_sources_;
  // For each step in flight, oldest first, pages that no sequence holds but that it or the step
  // before it names.
  std::deque<PinnedPages> step_pins_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_CACHE_MANAGER_H_
