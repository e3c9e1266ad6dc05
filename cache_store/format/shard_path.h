// The paths of shards within a store. A path names the shard's block and the block before it, so a
// listing is enough to rebuild the tree of blocks. docs/store-format.md has the format.
#ifndef SHARDWELL_CACHE_STORE_FORMAT_SHARD_PATH_H_
#define SHARDWELL_CACHE_STORE_FORMAT_SHARD_PATH_H_

#include <optional>
#include <string>
#include <string_view>

#include "cache_store/format/manifest.h"
#include "cache_store/format/shard_class.h"

namespace shardwell {

// Takes the place of a numerics id for KV that was computed after KV of another numerics id.
inline constexpr std::string_view kInexactNumerics = "inexact";

// Returns the first 16 digits of `key`, by which the paths of a block's children refer to it.
// Returns "root" for the empty key, which is the parent of a first block.
std::string KeyStem(std::string_view key);

// The parts of a shard's path.
struct ShardAddress {
  std::string namespace_id;
  std::string key;
  std::string parent_stem;  // The KeyStem of the previous block's key.
  ShardClass shard_class = ShardClass::kFull;
  CacheRankIdentity writer;
  std::string numerics_id;

  // Returns the folder that holds all of the block's shards, relative to the store.
  std::string Folder() const;
  // Returns the shard's path, relative to the store.
  std::string Path() const;

  // Returns nullopt unless `path` is exactly what Path() gives for some shard.
  static std::optional<ShardAddress> Parse(std::string_view path);
};

// Returns whether `path` is the temporary name under which a directory store writes a shard.
bool IsTemporaryShard(std::string_view path);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_FORMAT_SHARD_PATH_H_
