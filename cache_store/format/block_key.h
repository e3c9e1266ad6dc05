// The keys under which the store files blocks. A key identifies the prefix that ends with a block.
#ifndef SHARDWELL_CACHE_STORE_FORMAT_BLOCK_KEY_H_
#define SHARDWELL_CACHE_STORE_FORMAT_BLOCK_KEY_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/types.h"

namespace shardwell {

// What two sequences must have in common, besides their tokens, to share a cached prefix.
struct PrefixScope {
  // The request's `cache_salt`, which keeps tenants apart.
  std::string salt;
  // Identifies the content of the adapter that the KV is computed with. It is empty for the base
  // model.
  std::string adapter;
};

// Returns the key of the block that holds `tokens`: 64 hex digits, which depend on the scope and on
// all tokens up to the block's end. `parent_key` is the key of the block before it, or empty for a
// sequence's first block.
std::string BlockKey(std::string_view parent_key, const PrefixScope& scope,
                     std::span<const TokenId> tokens);

// Returns whether `text` has the form of a block key. A store namespace has the same form.
bool IsKey(std::string_view text);

// A short name for one pool's part of a block, by which a worker tells the coordinator what its
// host tier has. Two blocks may have the same tag, so a tag never stands for a block's identity.
enum class BlockTag : uint64_t {};

// Returns the tag, in pool 0, of the block with this key.
BlockTag TagOf(std::string_view key);
// Returns the tag in `pool` of the block that has `tag` in pool 0.
inline BlockTag InPool(BlockTag tag, int pool) {
  return BlockTag{static_cast<uint64_t>(tag) + pool};
}

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_FORMAT_BLOCK_KEY_H_
