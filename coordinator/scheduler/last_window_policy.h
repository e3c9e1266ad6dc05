// Retention::kLastWindow, the retention of the pool of sliding-window layers.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_LAST_WINDOW_POLICY_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_LAST_WINDOW_POLICY_H_

#include <cstddef>

#include "absl/container/flat_hash_map.h"
#include "coordinator/scheduler/retention_policy.h"

namespace shardwell {

// A sequence holds only the blocks that its window still reaches. Its table always begins at the
// edge of a block, so that a block can be saved when it fills, and restored whole. A cached page is
// attached to the radix node of the same tokens, and may be evicted without that node.
class LastWindowPolicy final : public RetentionPolicy {
 public:
  // A token attends to `window` tokens, itself included.
  LastWindowPolicy(PageAllocator& allocator, int window)
      : RetentionPolicy(allocator), window_(window) {}

  size_t MaxSequencePages() const override;

  size_t FirstPageAfterHit(size_t hit_pages, int length) const override;
  size_t UsablePages(const PageTable& hit, int length) const override;
  PageTable ShareHit(const PageTable& hit, int length) override;

  size_t EndForAdmission(const PageTable& table, int length) const override;
  // When pages are few, rows get shorter: pages come free as the window moves on.
  size_t EndForRow(const PageTable& table, size_t spare_pages) const override {
    return ReachableEnd(table, spare_pages);
  }

  bool Grow(PageTable& table, size_t end) override;
  void ReleaseUnneeded(PageTable& table, int computed) const override;

  Published Publish(const Prefix& prefix, size_t index, PageGroup page) override;
  void OnNodeEvicted(PageGroup node) override { DiscardPageOf(node); }
  size_t published_pages() const override { return page_by_node_.size(); }

 private:
  // Returns the most pages that a sequence must hold to compute one token.
  size_t MaxPagesForOneToken() const;
  // Returns the first page of the earliest block that the token at `position` attends to.
  size_t FirstPageReadAt(int position) const;
  // Removes from the cache the page that is attached to `node`, if there is one.
  void DiscardPageOf(PageGroup node);

  const int window_;
  absl::flat_hash_map<PageGroup, PageGroup> page_by_node_;
  absl::flat_hash_map<PageGroup, PageGroup> node_by_page_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_LAST_WINDOW_POLICY_H_
