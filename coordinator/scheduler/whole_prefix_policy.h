// Retention::kWholePrefix, the retention of the prefix pool.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_WHOLE_PREFIX_POLICY_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_WHOLE_PREFIX_POLICY_H_

#include <cstddef>
#include <optional>
#include <utility>

#include "coordinator/scheduler/radix_cache.h"
#include "coordinator/scheduler/retention_policy.h"

namespace shardwell {

// A sequence holds a page for every one of its tokens, and those pages are the nodes of the radix
// tree. So every hit is usable, and the tree decides what is evicted.
class WholePrefixPolicy final : public RetentionPolicy {
 public:
  // `tree` indexes the pages of `allocator`. Both must outlive the policy.
  WholePrefixPolicy(PageAllocator& allocator, RadixCache& tree)
      : RetentionPolicy(allocator), tree_(tree) {}

  size_t MaxSequencePages() const override { return allocator().total(); }

  size_t FirstPageAfterHit(size_t /*hit_pages*/, int /*length*/) const override { return 0; }
  size_t UsablePages(const PageTable& hit, int /*length*/) const override { return hit.end(); }
  PageTable ShareHit(const PageTable& hit, int /*length*/) override {
    PageTable table;
    for (const PageLease& node : hit.leases()) table.Append(node.Share());
    return table;
  }

  size_t EndForAdmission(const PageTable& /*table*/, int length) const override {
    return PagesFor(length);
  }
  // Shorter rows would not help, since a sequence frees no page here as it advances.
  size_t EndForRow(const PageTable& /*table*/, size_t /*spare_pages*/) const override {
    return kUnlimitedPages;
  }

  bool Grow(PageTable& table, size_t end) override { return tree_.Grow(table, end); }
  void ReleaseUnneeded(PageTable& /*table*/, int /*computed*/) const override {}

  // If the tree has a page for the same prefix, the caller takes that one, so that its table stays
  // a path of the tree.
  Published Publish(const Prefix& prefix, size_t index, PageGroup /*page*/) override {
    std::optional<PageLease> existing = tree_.Publish(prefix.tokens, prefix.nodes, index);
    return {.added = !existing.has_value(), .replacement = std::move(existing)};
  }
  void OnNodeEvicted(PageGroup /*node*/) override {}
  size_t published_pages() const override { return tree_.size(); }

 private:
  RadixCache& tree_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_WHOLE_PREFIX_POLICY_H_
