// Page numbers, and who holds them. The bytes are in the workers.
//
// A group is free, held (it has leases), or cached (it has none, but the radix cache keeps it).
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_PAGE_GROUP_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_PAGE_GROUP_H_

#include <compare>
#include <cstdint>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "base/types.h"

namespace shardwell {

// One block of kPageTokens tokens in every layer of a class, on every rank: one number for all of
// them, so it is acquired for all layers or for none. A group that sequences share is never
// written.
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

// One reference to a group. It must not outlive the allocator.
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
  PageLease Share() const;
  // Whether its contents came from other numerics, or were computed from some that did.
  bool inexact() const;
  void set_inexact(bool inexact) const;

 private:
  friend class PageAllocator;
  PageLease(PageAllocator* allocator, PageGroup group) : allocator_(allocator), group_(group) {}

  PageAllocator* allocator_;
  PageGroup group_;
};

// Leases that are given up last first, so that a cached prefix outlives what follows it.
class PageTable : public std::vector<PageLease> {
 public:
  PageTable() = default;
  PageTable(PageTable&&) = default;
  PageTable& operator=(PageTable&& other) noexcept {
    swap(other);
    return *this;
  }
  ~PageTable() {
    while (!empty()) pop_back();
  }
};

inline size_t PagesFor(int tokens) { return CeilDiv(tokens, kPageTokens); }

struct PageCounts {
  int free = 0;
  int cached = 0;
  int held = 0;
};

class PageAllocator {
 public:
  explicit PageAllocator(int pages);
  PageAllocator(const PageAllocator&) = delete;
  PageAllocator& operator=(const PageAllocator&) = delete;

  // The group freed last, so that a worker touches as little memory as it can.
  std::optional<PageLease> AcquireFree();

  // Another lease on a group that is held or cached.
  PageLease Share(PageGroup group);

  // Makes a held group become cached, not free, when its leases end.
  void Keep(PageGroup group) { pages_[group.index()].kept = true; }

  // Undoes Keep, which frees a cached group.
  void Discard(PageGroup group);

  // Longest unused first.
  const std::list<PageGroup>& cached() const { return cached_; }

  PageCounts counts() const;
  int total() const { return static_cast<int>(pages_.size()); }
  int leases(PageGroup group) const { return pages_[group.index()].leases; }

 private:
  friend class PageLease;
  struct Page {
    int leases = 0;
    bool kept = false;
    bool inexact = false;
    std::list<PageGroup>::iterator place;  // In cached_, while it is there.
  };

  void Release(PageGroup group);

  std::vector<Page> pages_;
  std::vector<PageGroup> free_;
  std::list<PageGroup> cached_;
  int held_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_PAGE_GROUP_H_
