#ifndef SHARDWELL_COORDINATOR_SCHEDULER_WINDOW_CACHE_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_WINDOW_CACHE_H_

#include <cstddef>

#include "absl/container/flat_hash_map.h"
#include "coordinator/scheduler/page_group.h"

namespace shardwell {

// A sequence's window pages, from its page number `first` on. That is always at the edge of a
// block, so a block can be saved when it fills, and restored whole.
struct WindowTable {
  size_t first = 0;
  PageTable pages;

  size_t end() const { return first + pages.size(); }
  const PageLease& at(size_t index) const { return pages.at(index - first); }
};

// The pool of the window layers. A cached page hangs on the radix node of the same tokens, and may
// be evicted without it. For a model with no such layers, nothing here needs or limits anything.
class WindowCache {
 public:
  // A row reads `window` tokens, itself included.
  WindowCache(int pages, int window) : allocator_(pages), window_(window) {}

  bool used() const { return window_ > 0; }
  const PageAllocator& allocator() const { return allocator_; }
  size_t size() const { return by_node_.size(); }

  // The most pages that a sequence needs to compute one token.
  size_t Span() const;
  // The first page that a sequence of `length` tokens needs after a hit of `pages` pages.
  size_t FirstPageAfterHit(size_t pages, int length) const;

  // The longest start of a radix hit that has the window pages it needs.
  size_t Usable(const PageTable& hit, int length) const;
  // Those pages, for a hit that is usable.
  WindowTable Share(const PageTable& hit, int length);

  // The end to which `table` could grow, leaving `spare` pages.
  size_t Reach(const WindowTable& table, size_t spare = 0) const;
  // To an end within reach.
  void Grow(WindowTable& table, size_t end);
  // Gives up the pages that no row from position `computed` on reads.
  void Trim(WindowTable& table, int computed) const;

  // Hangs a filled page on its node. Returns false if that has one already.
  bool Publish(PageGroup node, PageGroup page);
  // The node has left the radix cache.
  void Forget(PageGroup node);

 private:
  size_t FirstPage(int computed) const;

  PageAllocator allocator_;
  const int window_;
  absl::flat_hash_map<PageGroup, PageGroup> by_node_;
  absl::flat_hash_map<PageGroup, PageGroup> nodes_;  // By page.
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_WINDOW_CACHE_H_
