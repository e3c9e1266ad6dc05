#include "coordinator/scheduler/radix_cache.h"

#include <algorithm>

namespace shardwell {

RadixCache::Edge RadixCache::EdgeTo(std::string_view salt, std::span<const TokenId> tokens,
                                    std::optional<PageGroup> parent, size_t index) {
  Edge edge{.parent = parent};
  if (!parent) edge.salt = salt;
  std::ranges::copy(tokens.subspan(index * kPageTokens, kPageTokens), edge.tokens.begin());
  return edge;
}

void RadixCache::Walk(std::string_view salt, std::span<const TokenId> tokens,
                      absl::FunctionRef<void(PageGroup)> visit) const {
  std::optional<PageGroup> node;
  for (size_t index = 0; index < tokens.size() / kPageTokens; ++index) {
    const auto it = edges_.find(EdgeTo(salt, tokens, node, index));
    if (it == edges_.end()) return;
    visit(node.emplace(it->second));
  }
}

PageTable RadixCache::Match(std::string_view salt, std::span<const TokenId> tokens) {
  PageTable pages;
  Walk(salt, tokens, [&](PageGroup node) { pages.push_back(allocator_.Share(node)); });
  return pages;
}

size_t RadixCache::MatchLength(std::string_view salt, std::span<const TokenId> tokens) const {
  size_t pages = 0;
  Walk(salt, tokens, [&](PageGroup /*node*/) { ++pages; });
  return pages;
}

std::optional<PageLease> RadixCache::Publish(std::string_view salt, std::span<const TokenId> tokens,
                                             const PageTable& pages, size_t index) {
  const PageGroup group = pages[index].group();
  const auto parent = index > 0 ? std::optional(pages[index - 1].group()) : std::nullopt;
  const auto [it, inserted] = edges_.try_emplace(EdgeTo(salt, tokens, parent, index), group);
  if (!inserted) return allocator_.Share(it->second);
  nodes_.emplace(group, Node{it->first});
  if (parent) ++nodes_.at(*parent).children;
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
