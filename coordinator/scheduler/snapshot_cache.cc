#include "coordinator/scheduler/snapshot_cache.h"

#include <utility>

#include "base/types.h"

namespace shardwell {
namespace {

PageGroup NodeAt(const PageTable& nodes, size_t edge) {
  return nodes.at(edge * kPagesPerBlock - 1).group();
}

}  // namespace

std::optional<PageLease> SnapshotCache::Acquire() {
  if (allocator_.counts().free == 0 && !allocator_.cached().empty()) {
    Discard(node_by_page_.at(allocator_.cached().front()));
  }
  return allocator_.AcquireFree();
}

size_t SnapshotCache::LastEdge(const PageTable& nodes, size_t max_edge) const {
  size_t edge = max_edge;
  while (edge > 0 && !by_node_.contains(NodeAt(nodes, edge))) --edge;
  return edge;
}

PageLease SnapshotCache::Share(const PageTable& nodes, size_t edge) {
  return allocator_.Share(by_node_.at(NodeAt(nodes, edge)).page);
}

void SnapshotCache::Publish(const PageTable& nodes, size_t edge, const PageLease& page) {
  const PageGroup node = NodeAt(nodes, edge);
  if (!by_node_.emplace(node, Snapshot{page.group()}).second) return;
  node_by_page_.emplace(page.group(), node);
  allocator_.Keep(page.group());
}

bool SnapshotCache::MakePermanent(const PageTable& nodes, size_t edge) {
  const auto it = by_node_.find(NodeAt(nodes, edge));
  if (it == by_node_.end() || !it->second.provisional) return false;
  it->second.provisional = false;
  return true;
}

void SnapshotCache::DiscardIfProvisional(const PageTable& nodes, size_t edge) {
  const auto it = by_node_.find(NodeAt(nodes, edge));
  if (it != by_node_.end() && it->second.provisional) Discard(it->first);
}

void SnapshotCache::Discard(PageGroup node) {
  const auto entry = by_node_.extract(node);
  if (entry.empty()) return;
  node_by_page_.erase(entry.mapped().page);
  allocator_.Discard(entry.mapped().page);
}

}  // namespace shardwell
