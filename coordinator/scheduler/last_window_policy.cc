#include "coordinator/scheduler/last_window_policy.h"

#include <algorithm>

#include "base/types.h"

namespace shardwell {

size_t LastWindowPolicy::MaxPagesForOneToken() const {
  // The window may begin at the last token of a block, all of which is then held.
  return CeilDiv(window_ + kBlockTokens - 1, kPageTokens);
}

size_t LastWindowPolicy::FirstPageReadAt(int position) const {
  return size_t{kPagesPerBlock} * (std::max(0, position + 1 - window_) / kBlockTokens);
}

size_t LastWindowPolicy::MaxSequencePages() const {
  const size_t pages = allocator().total();
  return pages >= MaxPagesForOneToken() ? kUnlimitedPages : pages;
}

size_t LastWindowPolicy::FirstPageAfterHit(size_t hit_pages, int length) const {
  // Even if the hit covers the page with the last token, that page may be computed again.
  const int first_computed_page = std::min(static_cast<int>(hit_pages), (length - 1) / kPageTokens);
  return FirstPageReadAt(first_computed_page * kPageTokens);
}

size_t LastWindowPolicy::UsablePages(const PageTable& hit, int length) const {
  size_t usable = 0;
  size_t run_start = 0;  // Every node from here up to `end` has a page attached.
  for (size_t end = 1; end <= hit.end(); ++end) {
    if (!page_by_node_.contains(hit.at(end - 1).group())) run_start = end;
    if (run_start <= FirstPageAfterHit(end, length)) usable = end;
  }
  return usable;
}

PageTable LastWindowPolicy::ShareHit(const PageTable& hit, int length) {
  PageTable table(FirstPageAfterHit(hit.end(), length));
  while (table.end() < hit.end()) {
    table.Append(allocator().Share(page_by_node_.at(hit.at(table.end()).group())));
  }
  return table;
}

size_t LastWindowPolicy::EndForAdmission(const PageTable& table, int length) const {
  return std::min(PagesFor(length), table.first() + MaxPagesForOneToken());
}

bool LastWindowPolicy::Grow(PageTable& table, size_t end) {
  if (end > ReachableEnd(table, /*spare_pages=*/0)) return false;
  while (table.end() < end) {
    if (allocator().counts().free == 0) {
      DiscardPageOf(node_by_page_.at(allocator().cached().front()));
    }
    table.Append(allocator().AcquireFree().value());
  }
  return true;
}

void LastWindowPolicy::ReleaseUnneeded(PageTable& table, int computed) const {
  const size_t first_needed = FirstPageReadAt(computed);
  if (first_needed > table.first()) table.DropBefore(first_needed);
}

RetentionPolicy::Published LastWindowPolicy::Publish(const Prefix& prefix, size_t index,
                                                     PageGroup page) {
  const PageGroup node = prefix.nodes.at(index).group();
  if (!page_by_node_.emplace(node, page).second) return {.added = false};
  node_by_page_.emplace(page, node);
  allocator().Keep(page);
  return {.added = true};
}

void LastWindowPolicy::DiscardPageOf(PageGroup node) {
  const auto entry = page_by_node_.extract(node);
  if (entry.empty()) return;
  node_by_page_.erase(entry.mapped());
  allocator().Discard(entry.mapped());
}

}  // namespace shardwell
