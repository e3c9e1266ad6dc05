// A shard's path says which block it is of, and which block comes before. So a listing alone gives
// the tree of blocks.
#ifndef SHARDWELL_CACHE_STORE_FORMAT_SHARD_PATH_H_
#define SHARDWELL_CACHE_STORE_FORMAT_SHARD_PATH_H_

#include <optional>
#include <string>
#include <string_view>

#include "cache_store/format/manifest.h"
#include "cache_store/format/shard_class.h"

namespace shardwell {

// In place of a numerics id, for KV that was computed on top of another id's.
inline constexpr std::string_view kInexactNumerics = "inexact";

// The part of a key by which a block's children name it; "root" for none.
std::string KeyStem(std::string_view key);

struct ShardAddress {
  std::string namespace_id;
  std::string key;
  std::string parent_stem;
  ShardClass shard_class = ShardClass::kFull;
  CacheRankIdentity writer;
  std::string numerics_id;

  // Relative to the store. The folder holds all of the block's shards.
  std::string Folder() const;
  std::string Path() const;

  // None unless `path` is exactly what Path() gives for some shard.
  static std::optional<ShardAddress> Parse(std::string_view path);
};

// Whether `path` is that of a shard on its way into a directory.
bool IsTemporaryShard(std::string_view path);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_FORMAT_SHARD_PATH_H_
