// The page numbers of one pool, and their reference counts. The pages' bytes are in the workers.
//
// A page is in one of three states. It is *held* while it has leases. When the last lease ends it
// becomes *cached* if it holds part of a published prefix, and *free* otherwise. Nothing here is
// thread-safe.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_PAGE_GROUP_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_PAGE_GROUP_H_

#include <compare>
#include <cstdint>
#include <list>
#include <optional>
#include <utility>
#include <vector>

namespace shardwell {

// A handle to one page (kPageTokens tokens of KV) in every layer of a cache class, on every rank.
// One number stands for all of them, so the page is acquired for all layers or for none. A page
// that sequences share is never written.
class PageGroup {
 public:
  constexpr explicit PageGroup(uint32_t index) : index_(index) {}

  constexpr uint32_t index() const { return index_; }
  friend constexpr auto operator<=>(PageGroup, PageGroup) = default;

  template <typename H>
  friend H AbslHashValue(H hash, PageGroup group) {
    return H::combine(std::move(hash), group.index_);
  }

 private:
  uint32_t index_;
};

class PageAllocator;

// Owns one reference to a page, which cannot be reused while the lease lives. A lease must not
// outlive its allocator.
class PageLease {
 public:
  PageLease(PageLease&& other) noexcept
      : allocator_(std::exchange(other.allocator_, nullptr)), group_(other.group_) {}
  PageLease& operator=(PageLease&& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(group_, other.group_);
    return *this;
  }
  ~PageLease();

  PageGroup group() const { return group_; }
  bool IsFrom(const PageAllocator& allocator) const { return allocator_ == &allocator; }

  // Returns another lease on the same page.
  PageLease Share() const;

  // A page is inexact if its KV was computed under another numerics id, or from KV that was. The
  // flag belongs to the page, so all its leases see the same value.
  bool inexact() const;
  void set_inexact(bool inexact) const;

 private:
  friend class PageAllocator;
  PageLease(PageAllocator* allocator, PageGroup group) : allocator_(allocator), group_(group) {}

  PageAllocator* allocator_;
  PageGroup group_;
};

// The number of a pool's pages that are in each state.
struct PageCounts {
  int free = 0;
  int cached = 0;
  int held = 0;
};

// Hands out the pages of one pool. It never evicts: its user picks a cached page and calls Discard.
class PageAllocator {
 public:
  explicit PageAllocator(int pages);
  PageAllocator(const PageAllocator&) = delete;
  PageAllocator& operator=(const PageAllocator&) = delete;

  // Returns a lease on a free page, if there is one. It takes the page that was freed last, so that
  // a worker touches as little memory as it can.
  std::optional<PageLease> AcquireFree();

  // Returns a new lease on a page that is held or cached.
  PageLease Share(PageGroup group);

  // Makes a held page become cached, and not free, when its last lease ends.
  void Keep(PageGroup group) { pages_[group.index()].kept = true; }

  // Undoes Keep. If the page is cached, it becomes free at once.
  void Discard(PageGroup group);

  // Returns the cached pages, least recently used first.
  const std::list<PageGroup>& cached() const { return cached_; }

  PageCounts counts() const;
  int total() const { return static_cast<int>(pages_.size()); }
  // Returns the number of pages that are free or cached.
  int available() const { return total() - held_; }
  int leases(PageGroup group) const { return pages_[group.index()].leases; }

 private:
  friend class PageLease;
  struct Page {
    int leases = 0;
    bool kept = false;
    bool inexact = false;
    // The page's entry in cached_. It is valid only while the page is cached.
    std::list<PageGroup>::iterator lru_entry;
  };

  void Release(PageGroup group);

  std::vector<Page> pages_;
  std::vector<PageGroup> free_;
  std::list<PageGroup> cached_;
  int held_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_PAGE_GROUP_H_
