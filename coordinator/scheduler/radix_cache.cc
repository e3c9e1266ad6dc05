#include "coordinator/scheduler/radix_cache.h"

#include <algorithm>

namespace shardwell {

RadixCache::Edge RadixCache::EdgeTo(std::string_view salt, std::span<const TokenId> tokens,
                                    const PageTable& pages, size_t index) {
  Edge edge;
  if (index == 0) {
    edge.salt = salt;
  } else {
    edge.parent = pages[index - 1].group();
  }
  std::ranges::copy(tokens.subspan(index * kPageTokens, kPageTokens), edge.tokens.begin());
  return edge;
}

PageTable RadixCache::Match(std::string_view salt, std::span<const TokenId> tokens) {
  PageTable pages;
  while (pages.size() < tokens.size() / kPageTokens) {
    const auto it = edges_.find(EdgeTo(salt, tokens, pages, pages.size()));
    if (it == edges_.end()) break;
    pages.push_back(allocator_.Share(it->second));
  }
  return pages;
}

std::optional<PageLease> RadixCache::Publish(std::string_view salt, std::span<const TokenId> tokens,
                                             const PageTable& pages, size_t index) {
  const PageGroup group = pages[index].group();
  const auto [it, inserted] = edges_.try_emplace(EdgeTo(salt, tokens, pages, index), group);
  if (!inserted) return allocator_.Share(it->second);
  nodes_.emplace(group, Node{it->first});
  if (index > 0) ++nodes_.at(pages[index - 1].group()).children;
  allocator_.Keep(group);
  return std::nullopt;
}

bool RadixCache::Grow(PageTable& pages, size_t size) {
  if (size <= pages.size()) return true;
  const size_t needed = size - pages.size();
  const PageCounts counts = allocator_.counts();
  if (needed > counts.free + counts.cached) return false;
  while (allocator_.counts().free < needed) {
    if (!EvictLeaf()) return false;
  }
  while (pages.size() < size) pages.push_back(allocator_.AcquireFree().value());
  return true;
}

// Tables release their tails first, so the oldest cached group is nearly always a leaf.
bool RadixCache::EvictLeaf() {
  for (const PageGroup group : allocator_.cached()) {
    const auto node = nodes_.find(group);
    if (node->second.children > 0) continue;
    const Edge& edge = node->second.edge;
    if (edge.parent) --nodes_.at(*edge.parent).children;
    edges_.erase(edge);
    nodes_.erase(node);
    windows_.Forget(group);
    allocator_.Discard(group);
    return true;
  }
  return false;
}

}  // namespace shardwell
