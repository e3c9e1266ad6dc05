#include "coordinator/scheduler/radix_cache.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace shardwell {

RadixCache::Edge RadixCache::EdgeTo(const SequenceTokens& tokens, std::optional<PageGroup> parent,
                                    size_t index) {
  Edge edge{.parent = parent};
  const PrefixScope& scope = tokens.scope();
  // The salt's length says where the adapter begins, so no two scopes give the same string.
  if (!parent) edge.scope = absl::StrCat(scope.salt.size(), ":", scope.salt, scope.adapter);
  std::ranges::copy(tokens.Page(index), edge.tokens.begin());
  return edge;
}

void RadixCache::Walk(const SequenceTokens& tokens,
                      absl::FunctionRef<void(PageGroup)> visit) const {
  std::optional<PageGroup> node;
  for (size_t index = 0; index < tokens.size() / kPageTokens; ++index) {
    const auto it = edges_.find(EdgeTo(tokens, node, index));
    if (it == edges_.end()) return;
    node = it->second;
    visit(*node);
  }
}

PageTable RadixCache::Match(const SequenceTokens& tokens) {
  PageTable pages;
  Walk(tokens, [&](PageGroup node) { pages.Append(allocator_.Share(node)); });
  return pages;
}

size_t RadixCache::CountMatchingPages(const SequenceTokens& tokens) const {
  size_t pages = 0;
  Walk(tokens, [&](PageGroup /*node*/) { ++pages; });
  return pages;
}

std::optional<PageLease> RadixCache::Publish(const SequenceTokens& tokens, const PageTable& pages,
                                             size_t index) {
  const PageGroup group = pages.at(index).group();
  const auto parent = index > 0 ? std::optional(pages.at(index - 1).group()) : std::nullopt;
  const auto [it, inserted] = edges_.try_emplace(EdgeTo(tokens, parent, index), group);
  if (!inserted) return allocator_.Share(it->second);
  nodes_.emplace(group, Node{it->first});
  if (parent) ++nodes_.at(*parent).children;
  allocator_.Keep(group);
  return std::nullopt;
}

bool RadixCache::Grow(PageTable& pages, size_t end) {
  if (end <= pages.end()) return true;
  const size_t needed = end - pages.end();
  if (needed > allocator_.available()) return false;
  while (allocator_.counts().free < needed) {
    if (!EvictLeaf()) return false;
  }
  while (pages.end() < end) pages.Append(allocator_.AcquireFree().value());
  return true;
}

void RadixCache::EvictAll() {
  while (EvictLeaf()) {
  }
}

bool RadixCache::EvictLeaf() {
  // Page tables release their last page first, so the oldest cached page is nearly always a leaf.
  for (const PageGroup group : allocator_.cached()) {
    const auto node = nodes_.find(group);
    if (node->second.children > 0) continue;
    const Edge& edge = node->second.edge;
    if (edge.parent) --nodes_.at(*edge.parent).children;
    edges_.erase(edge);
    nodes_.erase(node);
    on_evict_(group);
    allocator_.Discard(group);
    return true;
  }
  return false;
}

}  // namespace shardwell
