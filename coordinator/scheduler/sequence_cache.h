// The CacheManager's state for one sequence.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_CACHE_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_CACHE_H_

#include <cstddef>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "coordinator/scheduler/page_table.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/sequence_blocks.h"

namespace shardwell {

// The tokens by which a restore made a hit grow.
struct RestoredTokens {
  int all = 0;
  // How many of them came from the ranks' own host tiers, and from those of any ranks.
  int host = 0;
  int host_or_peer = 0;
};

// What a restore did for the sequence that caused it.
struct RestoreOutcome {
  SequenceId sequence{};
  int pool = 0;
  RestoredTokens tokens;
  // For the prefix pool, the number of the sequence's first blocks that the pool has now.
  size_t cached_blocks = 0;
  // For a pool other than the prefix pool, the index of a block that could not be loaded. The next
  // attempt asks for the pages of a hit that ends before it. For the pool of states, it is the
  // block after the last snapshot that may be had.
  std::optional<size_t> missing_block;
};

// The scheduler keeps one of these with each sequence, and passes it to the CacheManager, which
// alone sees inside. It must not outlive the manager.
class SequenceCache {
 public:
  // `spec` must outlive this object. Tokens may be appended to it, but not changed.
  SequenceCache(const SequenceSpec& spec, size_t pools)
      : spec_(spec), blocks_(spec.tokens), attempts_(pools) {}

  // Takes note of how a restore that this sequence caused has ended.
  void RecordRestore(const RestoreOutcome& outcome) {
    if (outcome.tokens.all > restored_tokens_.all) restored_tokens_ = outcome.tokens;
    attempts_[outcome.pool].cached_blocks = outcome.cached_blocks;
    if (outcome.missing_block) attempts_[outcome.pool].end_block = *outcome.missing_block;
  }

  // Returns the most tokens that one restore added to the sequence's hit.
  const RestoredTokens& restored_tokens() const { return restored_tokens_; }
  // Returns the number of tokens for which the sequence took inexact KV from the cache.
  int inexact_tokens() const { return inexact_tokens_; }
  // Returns by how many tokens the sequence's last hit ended early for want of a snapshot.
  int tokens_cut_short() const { return tokens_cut_short_; }

 private:
  friend class CacheManager;

  // What a waiting sequence has asked of the store for one pool.
  struct RestoreAttempts {
    int count = 0;
    // Further restores must end at or before the start of this block.
    size_t end_block = std::numeric_limits<size_t>::max();
    // This is as in the last RestoreOutcome.
    size_t cached_blocks = 0;
  };

  // A snapshot that a row has been asked for, and that no committed step has taken yet.
  struct PendingSnapshot {
    PageLease page;
    bool permanent = false;
  };

  // What a running sequence has in the pool of states. snapshot_cache.h says what an edge is.
  struct State {
    // Calls `visit` with each page that the sequence holds there.
    void VisitLeases(const auto& visit) const {
      visit(page);
      for (const auto& [edge, snapshot] : pending) visit(snapshot.page);
      for (const auto& [edge, snapshot] : latest) visit(snapshot);
    }

    PageLease page;  // It holds the running state.
    // It has been decided for each edge up to this one whether it gets a snapshot.
    size_t planned_edges = 0;
    std::map<size_t, PendingSnapshot> pending;  // By edge.
    // The last snapshots that it has published, by edge. It holds them so that they are still there
    // to be saved when it ends.
    std::map<size_t, PageLease> latest;
  };

  // What a sequence has from CacheManager::Start until CacheManager::Release.
  struct Allocation {
    // The sequence's page tables, indexed by pool. The pool of states has none.
    std::vector<PageTable> tables;
    // For each pool, the ranks' copy of the table is up to date before this entry.
    std::vector<size_t> sent_ends;
    // The number of the sequence's first pages that are in the radix tree.
    size_t published_pages = 0;
    // The sequence has claimed the blocks before this one that it has yet to publish.
    size_t claimed_blocks = 0;
    // Whether it has held an inexact page. All pages that it publishes afterwards are inexact.
    bool inexact = false;
    std::optional<State> state;  // It is set if the model has recurrent layers.
  };

  int length() const { return spec_.length(); }

  const SequenceSpec& spec_;
  SequenceBlocks blocks_;
  std::optional<Allocation> allocation_;
  // These describe the present wait, and are reset when the sequence is preempted.
  std::vector<RestoreAttempts> attempts_;
  bool prefetch_considered_ = false;
  int snapshot_waits_ = 0;  // How often it has waited for another sequence's snapshot.
  // The edge up to which its KV was cached when it started, if that had no snapshot, and else 0.
  size_t junction_edge_ = 0;
  int tokens_cut_short_ = 0;
  bool has_started_ = false;
  RestoredTokens restored_tokens_;
  int inexact_tokens_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_CACHE_H_
