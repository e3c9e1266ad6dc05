// The index of the snapshots in the pool of recurrent states (Retention::kSnapshot).
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_SNAPSHOT_CACHE_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_SNAPSHOT_CACHE_H_

#include <cstddef>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "coordinator/scheduler/page_group.h"
#include "coordinator/scheduler/page_table.h"

namespace shardwell {

// A snapshot is the state at an *edge*: edge `e` is the end of a sequence's first `e` blocks. It
// hangs on the radix node of the last page before that edge, and may be evicted without the node.
// Below, `nodes` is a path of the radix tree that reaches the edge.
//
// A snapshot is *provisional* until it is known to be worth a place in the store. The class is not
// thread-safe.
class SnapshotCache {
 public:
  // `allocator` must outlive the cache.
  explicit SnapshotCache(PageAllocator& allocator) : allocator_(allocator) {}

  // Returns an unused page, for a running state or a new snapshot. It evicts the least recently
  // used snapshot if it must, and returns nothing if every page is held.
  std::optional<PageLease> Acquire();

  // Returns the last edge up to `max_edge` that has a snapshot, or 0 if none has.
  size_t LastEdge(const PageTable& nodes, size_t max_edge) const;
  // Returns the snapshot at an edge that has one.
  PageLease Share(const PageTable& nodes, size_t edge);

  // Offers `page`, which every rank has filled, to later hits as a provisional snapshot. It does
  // nothing if the edge has a snapshot already.
  void Publish(const PageTable& nodes, size_t edge, const PageLease& page);
  // Makes the edge's snapshot permanent. Returns whether it had one that was provisional.
  bool MakePermanent(const PageTable& nodes, size_t edge);
  void DiscardIfProvisional(const PageTable& nodes, size_t edge);
  // Discards the snapshot that hangs on `node`, if there is one.
  void Discard(PageGroup node);

  // Returns the number of snapshots that hits can find, whether they are held or cached.
  size_t size() const { return by_node_.size(); }

 private:
  struct Snapshot {
    PageGroup page;
    bool provisional = true;
  };

  PageAllocator& allocator_;
  absl::flat_hash_map<PageGroup, Snapshot> by_node_;
  absl::flat_hash_map<PageGroup, PageGroup> node_by_page_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_SNAPSHOT_CACHE_H_
