// The interface behind which each kind of retention (model/retention.h) manages a pool whose pages
// hold tokens. The pool of recurrent states has a SnapshotCache instead.
//
// The radix tree indexes every pool. The pages of the prefix pool are the tree's nodes, and a
// cached page of any other pool is attached to the node that holds the same tokens.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_RETENTION_POLICY_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_RETENTION_POLICY_H_

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>

#include "base/types.h"
#include "coordinator/scheduler/page_group.h"
#include "coordinator/scheduler/page_table.h"
#include "coordinator/scheduler/sequence_tokens.h"

namespace shardwell {

// Decides which of a pool's pages a sequence must hold, which a prefix hit needs, and which are
// evicted. Below, `hit` is a path of the radix tree that matches the start of a sequence, and
// `length` is the number of tokens that the sequence has. Policies are not thread-safe.
class RetentionPolicy {
 public:
  // A number of pages that limits nothing. Its tokens can still be counted in an int.
  static constexpr size_t kUnlimitedPages = std::numeric_limits<int>::max() / kPageTokens;

  // A sequence's tokens, and its pages in the prefix pool.
  struct Prefix {
    const SequenceTokens& tokens;
    const PageTable& nodes;
  };

  // The outcome of Publish.
  struct Published {
    // This is false if the cache had a page for the same prefix already.
    bool added = false;
    // If this is set, the caller must hold this page in place of its own.
    std::optional<PageLease> replacement;
  };

  // `allocator` must outlive the policy.
  explicit RetentionPolicy(PageAllocator& allocator) : allocator_(allocator) {}
  virtual ~RetentionPolicy() = default;

  // Returns the length, in pages, of the longest sequence that could run alone in the pool.
  virtual size_t MaxSequencePages() const = 0;

  // Returns the first page that a sequence needs in this pool to start after `hit_pages` pages.
  virtual size_t FirstPageAfterHit(size_t hit_pages, int length) const = 0;
  // Returns the length, in pages, of the longest start of `hit` for which this pool has every page
  // that the sequence would need.
  virtual size_t UsablePages(const PageTable& hit, int length) const = 0;
  // Returns the table with which a sequence starts on `hit`, all of which must be usable.
  virtual PageTable ShareHit(const PageTable& hit, int length) = 0;

  // Returns the end that a sequence's table must reach before the sequence is admitted.
  virtual size_t EndForAdmission(const PageTable& table, int length) const = 0;
  // Returns the end beyond which a step's row should be cut short, so as to leave `spare_pages`.
  virtual size_t EndForRow(const PageTable& table, size_t spare_pages) const = 0;
  // Returns the end that `table` would reach with all free and cached pages but `spare_pages`.
  size_t ReachableEnd(const PageTable& table, size_t spare_pages) const {
    const size_t available = allocator_.available();
    return table.end() + available - std::min(spare_pages, available);
  }

  // Appends unused pages to `table` until it ends at `end`, and evicts cached pages to get them. If
  // there are too few, it appends none and returns false.
  virtual bool Grow(PageTable& table, size_t end) = 0;
  // Releases the pages that no token from position `computed` on reads.
  virtual void ReleaseUnneeded(PageTable& table, int computed) const = 0;

  // Offers `page`, which every rank has filled, to later hits as page `index` of `prefix`. A page
  // is published in the prefix pool before it is in any other.
  virtual Published Publish(const Prefix& prefix, size_t index, PageGroup page) = 0;
  // Discards whatever is attached to a node that has left the radix tree.
  virtual void OnNodeEvicted(PageGroup node) = 0;
  // Returns the number of pages that hits can find, whether they are held or cached.
  virtual size_t published_pages() const = 0;

 protected:
  PageAllocator& allocator() const { return allocator_; }

 private:
  PageAllocator& allocator_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_RETENTION_POLICY_H_
