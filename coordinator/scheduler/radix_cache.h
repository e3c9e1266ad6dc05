// The index of the prefixes whose KV is in the prefix pool.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_RADIX_CACHE_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_RADIX_CACHE_H_

#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "base/types.h"
#include "coordinator/scheduler/page_group.h"
#include "coordinator/scheduler/page_table.h"
#include "coordinator/scheduler/sequence_tokens.h"

namespace shardwell {

// A radix tree for each PrefixScope. A node is a page of the prefix pool, and the edge that leads
// to it is labelled with the page's tokens. Tokens are compared in full, so a hash collision cannot
// cause a wrong hit. The class is not thread-safe.
class RadixCache {
 public:
  // `allocator` must outlive the cache. `on_evict` is called with each node that leaves the tree.
  RadixCache(PageAllocator& allocator, std::function<void(PageGroup)> on_evict)
      : allocator_(allocator), on_evict_(std::move(on_evict)) {}

  // Returns the pages of the longest cached prefix of `tokens`, which counts as a use of them.
  PageTable Match(const SequenceTokens& tokens);

  // Returns the number of pages that Match would give, without changing the order of eviction.
  size_t CountMatchingPages(const SequenceTokens& tokens) const;

  // Adds entry `index` of `pages` to the tree. Every rank must have filled that page, and the
  // entries before it must be in the tree. If the tree has another page for the same prefix, this
  // adds nothing and returns a lease on that page.
  std::optional<PageLease> Publish(const SequenceTokens& tokens, const PageTable& pages,
                                   size_t index);

  // Appends unused pages to `pages` until it ends at `end`, and evicts the least recently used
  // leaves to get them. If there are too few, it appends none and returns false.
  bool Grow(PageTable& pages, size_t end);

  // Evicts every node that nobody holds, and that has no held descendant.
  void EvictAll();

  // Returns the number of nodes.
  size_t size() const { return nodes_.size(); }

 private:
  struct Edge {
    // This is absent on an edge from a root.
    std::optional<PageGroup> parent;
    // On an edge from a root, this encodes the tree's scope. It is empty on all others.
    std::string scope;
    std::array<TokenId, kPageTokens> tokens;

    friend bool operator==(const Edge&, const Edge&) = default;
    template <typename H>
    friend H AbslHashValue(H hash, const Edge& edge) {
      return H::combine(std::move(hash), edge.parent, edge.scope, edge.tokens);
    }
  };
  struct Node {
    Edge edge;  // The edge from the node's parent.
    int children = 0;
  };

  // Returns the edge from `parent` to the node for page `index` of `tokens`.
  static Edge EdgeTo(const SequenceTokens& tokens, std::optional<PageGroup> parent, size_t index);
  // Visits the nodes of the longest cached prefix of `tokens`, in order.
  void Walk(const SequenceTokens& tokens, absl::FunctionRef<void(PageGroup)> visit) const;
  // Frees the least recently used leaf that nobody holds. Returns false if there is none.
  bool EvictLeaf();

  PageAllocator& allocator_;
  const std::function<void(PageGroup)> on_evict_;
  absl::flat_hash_map<Edge, PageGroup> edges_;
  absl::flat_hash_map<PageGroup, Node> nodes_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_RADIX_CACHE_H_
