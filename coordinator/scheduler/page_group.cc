#include "coordinator/scheduler/page_group.h"

#include <algorithm>

#include "absl/log/check.h"

namespace shardwell {

PageLease::~PageLease() {
  if (allocator_ != nullptr) allocator_->Release(group_);
}

PageLease PageLease::Share() const { return allocator_->Share(group_); }

bool PageLease::inexact() const { return allocator_->pages_[group_.index()].inexact; }

void PageLease::set_inexact(bool inexact) const {
  allocator_->pages_[group_.index()].inexact = inexact;
}

// Pages are handed out from the end of the pool, so a kernel that mishandles large addresses fails
// on the first request, and not hours later. Within each run of kRunPages their numbers rise, which
// suits a CPU's prefetcher.
PageAllocator::PageAllocator(int pages) : pages_(pages) {
  constexpr int kRunPages = 1024;
  free_.reserve(pages);
  for (int first = 0; first < pages; first += kRunPages) {
    for (int index = std::min(first + kRunPages, pages) - 1; index >= first; --index) {
      free_.emplace_back(index);
    }
  }
}

std::optional<PageLease> PageAllocator::AcquireFree() {
  if (free_.empty()) return std::nullopt;
  const PageGroup group = free_.back();
  free_.pop_back();
  pages_[group.index()] = {.leases = 1};
  ++held_;
  return PageLease(this, group);
}

PageLease PageAllocator::Share(PageGroup group) {
  Page& page = pages_[group.index()];
  if (page.leases++ == 0) {
    CHECK(page.kept);
    cached_.erase(page.lru_entry);
    ++held_;
  }
  return {this, group};
}

void PageAllocator::Discard(PageGroup group) {
  Page& page = pages_[group.index()];
  CHECK(page.kept);
  page.kept = false;
  if (page.leases > 0) return;
  cached_.erase(page.lru_entry);
  free_.push_back(group);
}

void PageAllocator::Release(PageGroup group) {
  Page& page = pages_[group.index()];
  if (--page.leases > 0) return;
  --held_;
  if (page.kept) {
    page.lru_entry = cached_.insert(cached_.end(), group);
  } else {
    free_.push_back(group);
  }
}

PageCounts PageAllocator::counts() const {
  return {static_cast<int>(free_.size()), static_cast<int>(cached_.size()), held_};
}

}  // namespace shardwell
