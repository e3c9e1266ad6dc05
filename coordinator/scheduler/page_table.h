// Collections of page leases: a sequence's page table, and the pages that work in flight pins.
//
// Both release their last lease first. The allocator's LRU list then has the end of a prefix before
// its start, so a cached prefix outlives whatever follows it.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_PAGE_TABLE_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_PAGE_TABLE_H_

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "base/types.h"
#include "coordinator/scheduler/page_group.h"

namespace shardwell {

// Returns the number of pages that `tokens` tokens take.
inline size_t PagesFor(int tokens) { return CeilDiv(tokens, kPageTokens); }

// Consecutive pages of one sequence in one pool. Entry `i` holds the sequence's tokens from
// `i * kPageTokens` on, and the table has the entries from first() up to end().
class PageTable {
 public:
  PageTable() = default;
  explicit PageTable(size_t first) : first_(first) {}
  PageTable(PageTable&&) = default;
  PageTable& operator=(PageTable&& other) noexcept {
    std::swap(first_, other.first_);
    leases_.swap(other.leases_);
    return *this;
  }
  ~PageTable() { Clear(); }

  size_t first() const { return first_; }
  size_t end() const { return first_ + leases_.size(); }
  const PageLease& at(size_t index) const { return leases_.at(index - first_); }

  // Returns the entries from `index` up to `end`, or all of them.
  std::span<const PageLease> Slice(size_t index, size_t end) const {
    return leases().subspan(index - first_, end - index);
  }
  std::span<const PageLease> leases() const { return leases_; }

  void Append(PageLease lease) { leases_.push_back(std::move(lease)); }

  // Puts `lease` at entry `index`, and returns the lease that was there.
  PageLease Replace(size_t index, PageLease lease) {
    return std::exchange(leases_.at(index - first_), std::move(lease));
  }

  // Releases the entries from `new_end` on, which must not be before first().
  void Truncate(size_t new_end) {
    while (end() > new_end) leases_.pop_back();
  }
  void Clear() { Truncate(first_); }

  // Releases the entries before `new_first`, which must be between first() and end().
  void DropBefore(size_t new_first) {
    leases_.erase(leases_.begin(), leases_.begin() + static_cast<ptrdiff_t>(new_first - first_));
    first_ = new_first;
  }

 private:
  size_t first_ = 0;
  std::vector<PageLease> leases_;
};

// Pages of any pool that must not be reused while this object lives, because the ranks are still
// reading or writing them.
class PinnedPages {
 public:
  void Add(PageLease lease) { leases_.Append(std::move(lease)); }
  std::span<const PageLease> leases() const { return leases_.leases(); }

 private:
  PageTable leases_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_PAGE_TABLE_H_
