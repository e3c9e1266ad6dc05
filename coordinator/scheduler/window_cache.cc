#include "coordinator/scheduler/window_cache.h"

#include <algorithm>
#include <limits>

#include "base/types.h"

namespace shardwell {

size_t WindowCache::Span() const {
  return used() ? CeilDiv(window_ + kBlockTokens - 1, kPageTokens) : 0;
}

size_t WindowCache::FirstPage(int computed) const {
  return size_t{kPagesPerBlock} * (std::max(0, computed + 1 - window_) / kBlockTokens);
}

// The page with the last token is computed again, if only in part.
size_t WindowCache::FirstPageAfterHit(size_t pages, int length) const {
  return FirstPage(std::min(static_cast<int>(pages), (length - 1) / kPageTokens) * kPageTokens);
}

size_t WindowCache::Usable(const PageTable& hit, int length) const {
  if (!used()) return hit.size();
  size_t usable = 0;
  size_t run_start = 0;
  for (size_t end = 1; end <= hit.size(); ++end) {
    if (!by_node_.contains(hit[end - 1].group())) run_start = end;
    if (run_start <= FirstPageAfterHit(end, length)) usable = end;
  }
  return usable;
}

WindowTable WindowCache::Share(const PageTable& hit, int length) {
  if (!used()) return {};
  WindowTable table{.first = FirstPageAfterHit(hit.size(), length)};
  while (table.end() < hit.size()) {
    table.pages.push_back(allocator_.Share(by_node_.at(hit[table.end()].group())));
  }
  return table;
}

size_t WindowCache::Reach(const WindowTable& table, size_t spare) const {
  if (!used()) return std::numeric_limits<int>::max() / kPageTokens;
  const size_t available = allocator_.total() - allocator_.counts().held;
  return table.end() + available - std::min(spare, available);
}

void WindowCache::Grow(WindowTable& table, size_t end) {
  while (used() && table.end() < end) {
    if (allocator_.counts().free == 0) Forget(nodes_.at(allocator_.cached().front()));
    table.pages.push_back(allocator_.AcquireFree().value());
  }
}

void WindowCache::Trim(WindowTable& table, int computed) const {
  if (!used() || FirstPage(computed) <= table.first) return;
  const auto behind = static_cast<ptrdiff_t>(FirstPage(computed) - table.first);
  table.pages.erase(table.pages.begin(), table.pages.begin() + behind);
  table.first += behind;
}

bool WindowCache::Publish(PageGroup node, PageGroup page) {
  if (!by_node_.emplace(node, page).second) return false;
  nodes_.emplace(page, node);
  allocator_.Keep(page);
  return true;
}

void WindowCache::Forget(PageGroup node) {
  const auto entry = by_node_.extract(node);
  if (entry.empty()) return;
  nodes_.erase(entry.mapped());
  allocator_.Discard(entry.mapped());
}

}  // namespace shardwell
