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
#include "coordinator/scheduler/page_group.h"
#include "coordinator/scheduler/radix_cache.h"
#include "coordinator/scheduler/sequence.h"
#include "proto/step.pb.h"

namespace shardwell {

// The keys of a sequence's blocks, each computed when it is first needed.
class KeyChain {
 public:
  const std::string& Key(const SequenceSpec& sequence, size_t index);
  // Block `index`, without its pages.
  rank::Block Describe(const SequenceSpec& sequence, size_t index);

 private:
  std::vector<std::string> keys_;
};

// The saves and restores between the pool and the tiers below it, and the pages that they pin.
//
// A restore does not belong to a running sequence: it fills pages and publishes them, and the
// sequence that caused it then finds them in the radix cache like any other hit.
class StoreTraffic {
 public:
  struct Ended {
    SequenceId sequence;
    std::vector<SequenceId> followers;
    int tokens = 0;       // What it added to the prefix that the pool had.
    int host_tokens = 0;  // Of those.
    std::optional<size_t> missing_window_block;
  };

  StoreTraffic(RadixCache& cache, WindowCache& windows) : cache_(cache), windows_(windows) {}

  // Queues a block for the next plan. Its pages are filled, and are never written again.
  void QueueSave(rank::Block block, std::span<const PageLease> pages, bool window);
  bool has_saves() const { return !saves_.empty(); }
  // Moves the queued saves to `plan`. Their pages stay pinned until the matching EndExport.
  void TakeSaves(rank::StepPlan& plan);
  // Releases the pages of the oldest plan whose saves were still being copied out.
  void EndExport() { exports_.pop_front(); }
  // Whether any save, queued or sent, still pins pages.
  bool saves_pin_pages() const { return !saves_.empty() || !exports_.empty(); }

  // Asks for the whole blocks of `sequence` beyond its first `hit` pages. `pages` covers them all.
  rank::Restore BeginRestore(const SequenceSpec& sequence, PageTable pages, size_t hit,
                             KeyChain& keys);
  // Asks for the blocks of `window`, which would make the whole of `hit` usable, and not only its
  // first `usable` pages.
  rank::Restore BeginWindowRestore(const SequenceSpec& sequence, PageTable hit, size_t usable,
                                   WindowTable window, KeyChain& keys);
  // Publishes the blocks that every rank has. None if the restore is unknown.
  std::optional<Ended> EndRestore(const rank::Restored& restored);
  // The blocks that restores have asked for, in the pool of the window layers or in the other.
  BlockClaims<uint64_t>& claims(bool window) { return claims_[window ? 1 : 0]; }
  size_t restores() const { return restores_.size(); }

  void ForEachTable(absl::FunctionRef<void(const PageTable&)> visit) const;

 private:
  struct Restore {
    SequenceId sequence;
    std::string salt;
    std::vector<TokenId> tokens;
    PageTable pages;
    size_t hit;
    std::optional<WindowTable> window;
    std::vector<std::string> keys;
  };

  void Begin(Restore restore, const rank::Restore& message);

  RadixCache& cache_;
  WindowCache& windows_;
  std::vector<rank::Block> saves_;
  PageTable save_pages_;
  std::deque<PageTable> exports_;  // The pages of each plan's saves, oldest first.
  std::map<uint64_t, Restore> restores_;
  BlockClaims<uint64_t> claims_[2];
  uint64_t next_restore_ = 1;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_STORE_TRAFFIC_H_
