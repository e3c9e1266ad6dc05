#ifndef SHARDWELL_COORDINATOR_SCHEDULER_RADIX_CACHE_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_RADIX_CACHE_H_

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "base/types.h"
#include "coordinator/scheduler/page_group.h"
#include "coordinator/scheduler/window_cache.h"

namespace shardwell {

// The computed prefixes in the pool: a tree for each salt, whose edges are a page's tokens and
// whose nodes are PageGroups. Tokens are compared, not hashed, so a hit is never wrong.
class RadixCache {
 public:
  RadixCache(PageAllocator& allocator, WindowCache& windows)
      : allocator_(allocator), windows_(windows) {}

  // The pages of the longest cached prefix of `tokens`.
  PageTable Match(std::string_view salt, std::span<const TokenId> tokens);
  // How many those are. This does not count as a use of them.
  size_t MatchLength(std::string_view salt, std::span<const TokenId> tokens) const;

  // Publishes pages[index], which every rank has filled; those before it are published already.
  // If another group holds the same prefix, publishes nothing and returns a lease on that one.
  std::optional<PageLease> Publish(std::string_view salt, std::span<const TokenId> tokens,
                                   const PageTable& pages, size_t index);

  // Grows `pages` to `size` with unused groups, evicting the least recently used leaves for them.
  // All or nothing.
  bool Grow(PageTable& pages, size_t size);

  size_t size() const { return nodes_.size(); }

 private:
  struct Edge {
    std::optional<PageGroup> parent;
    std::string salt;  // Only on an edge from the root.
    std::array<TokenId, kPageTokens> tokens;

    friend bool operator==(const Edge&, const Edge&) = default;
    template <typename H>
    friend H AbslHashValue(H hash, const Edge& edge) {
      return H::combine(std::move(hash), edge.parent, edge.salt, edge.tokens);
    }
  };
  struct Node {
    Edge edge;
    int children = 0;
  };

  static Edge EdgeTo(std::string_view salt, std::span<const TokenId> tokens,
                     std::optional<PageGroup> parent, size_t index);
  void Walk(std::string_view salt, std::span<const TokenId> tokens,
            absl::FunctionRef<void(PageGroup)> visit) const;
  bool EvictLeaf();

  PageAllocator& allocator_;
  WindowCache& windows_;
  absl::flat_hash_map<Edge, PageGroup> edges_;
  absl::flat_hash_map<PageGroup, Node> nodes_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_RADIX_CACHE_H_
