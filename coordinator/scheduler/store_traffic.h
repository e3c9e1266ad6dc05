// The saves and restores that are under way between the pools and the tiers below them (the host
// tier and the store), and the pages that they pin.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_STORE_TRAFFIC_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_STORE_TRAFFIC_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "coordinator/scheduler/block_claims.h"
#include "coordinator/scheduler/page_table.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/sequence_blocks.h"
#include "proto/step.pb.h"

namespace shardwell {

// A load of consecutive blocks into one pool, or of one snapshot. It has its own leases and its own
// copy of the tokens, since the ranks go on with it even if the sequence that caused it is
// cancelled.
struct PendingRestore {
  SequenceId sequence{};
  SequenceTokens tokens;
  // The pool that is filled. Its table is filled from entry `first_page` to its end.
  int pool = 0;
  size_t first_page = 0;
  // For the pool of states, the table has one page instead. It gets the snapshot of the last of
  // these edges that has one in the lower tiers.
  std::vector<size_t> candidate_edges;
  // The length, in pages, of the hit that the sequence would have without this restore.
  size_t usable_pages = 0;
  // The tables are indexed by pool. Only those of the prefix pool and of `pool` have pages.
  std::vector<PageTable> tables;
};

// Keeps the books of saves and restores; the CacheManager decides which to make. Copying a saved
// block out of its pool is called an export. The class is not thread-safe.
class StoreTraffic {
 public:
  // `epoch` is written into each restore's message.
  StoreTraffic(uint64_t epoch, size_t pools) : epoch_(epoch), claims_(pools) {}

  // Queues the save of a block for the next plan. `pages` are filled, and are never written again.
  void QueueSave(rank::Block block, int pool, std::span<const PageLease> pages);
  bool has_queued_saves() const { return !queued_saves_.empty(); }
  // Moves the queued saves into `plan`. Their pages stay pinned until the matching EndExport.
  void TakeSaves(rank::StepPlan& plan);
  // Releases the pages of the oldest plan whose saves were still being exported.
  void EndExport() {
    exports_.pop_front();
    ++exports_ended_;
  }
  // Returns the number of plans whose saves have been exported, and what that number will be once
  // all the saves that are queued or sent have been.
  uint64_t exports_ended() const { return exports_ended_; }
  uint64_t exports_planned() const {
    return exports_ended_ + exports_.size() + (has_queued_saves() ? 1 : 0);
  }
  // Returns whether any save, queued or sent, still pins pages.
  bool saves_pin_pages() const { return has_queued_saves() || !exports_.empty(); }

  // Records `restore` and claims its blocks. Returns the message that asks the ranks for them.
  rank::Restore BeginRestore(PendingRestore restore, SequenceBlocks& blocks);
  // Returns and forgets the restore with this id, if there is one, and appends the sequences that
  // waited for its blocks to `woken`.
  std::optional<PendingRestore> EndRestore(uint64_t id, std::vector<SequenceId>& woken);
  size_t num_restores() const { return restores_.size(); }

  // Returns whether a restore is bringing the block with this key into `pool`.
  bool IsRestoring(int pool, const std::string& key) const {
    return claims_[pool].OwnerOf(key).has_value();
  }
  // Makes a sequence wait for such a block.
  void AddWaiter(int pool, const std::string& key, SequenceId waiter) {
    claims_[pool].AddWaiter(key, waiter);
  }

  // These visit every lease that a save holds, and every lease that a save or a restore holds.
  void VisitSaveLeases(absl::FunctionRef<void(std::span<const PageLease>)> visit) const;
  void VisitLeases(absl::FunctionRef<void(std::span<const PageLease>)> visit) const;

 private:
  struct RestoreEntry {
    PendingRestore restore;
    std::vector<std::string> block_keys;
  };

  const uint64_t epoch_;
  std::vector<rank::Block> queued_saves_;
  PinnedPages queued_pages_;
  // The pages of each plan whose saves are being exported, oldest first.
  std::deque<PinnedPages> exports_;
  uint64_t exports_ended_ = 0;
  // The restores under way, by id.
  std::map<uint64_t, RestoreEntry> restores_;
  // For each pool, the id of the restore that is bringing each block.
  std::vector<BlockClaims<uint64_t>> claims_;
  uint64_t next_restore_id_ = 1;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_STORE_TRAFFIC_H_
