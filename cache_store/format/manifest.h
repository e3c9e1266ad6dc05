// A shard's manifest as values. proto/manifest.proto gives its JSON.
#ifndef SHARDWELL_CACHE_STORE_FORMAT_MANIFEST_H_
#define SHARDWELL_CACHE_STORE_FORMAT_MANIFEST_H_

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/types.h"

namespace shardwell {

inline constexpr int kStoreFormatVersion = 1;

enum class CacheRepresentation : uint8_t { kKeyValue, kKeyOnly };

struct CacheRankIdentity {
  int tp_rank = 0;
  int tp_size = 1;
  Range kv_heads;

  friend auto operator<=>(const CacheRankIdentity&, const CacheRankIdentity&) = default;

  template <typename H>
  friend H AbslHashValue(H hash, const CacheRankIdentity& r) {
    return H::combine(std::move(hash), r.tp_rank, r.tp_size, r.kv_heads.begin, r.kv_heads.end);
  }
};

// One catalog entry: one layer's arrays, for the positions [start, end).
struct PromptCacheBlock {
  int global_layer = 0;
  CacheRepresentation representation = CacheRepresentation::kKeyValue;
  int start = 0;
  int end = 0;
  std::optional<CacheRankIdentity> rank;  // None means all heads.
  std::string shard;                      // A safe path, relative to the store.
  std::string first_array;
  std::string second_array;  // Empty for kKeyOnly, like the second shape and dtype.
  std::vector<int> first_shape;
  std::vector<int> second_shape;
  std::string first_dtype;
  std::string second_dtype;
  uint32_t logical_bytes = 0;  // Of both arrays.
  std::string payload_sha256;  // Of the first array's bytes, then the second's.

  std::string ToJson() const;
  // Refuses an entry that breaks a rule above.
  static absl::StatusOr<PromptCacheBlock> FromJson(std::string_view json);

  friend auto operator<=>(const PromptCacheBlock&, const PromptCacheBlock&) = default;

  template <typename H>
  friend H AbslHashValue(H hash, const PromptCacheBlock& b) {
    return H::combine(std::move(hash), b.global_layer, b.representation, b.start, b.end, b.rank,
                      b.shard, b.first_array, b.second_array, b.first_shape, b.second_shape,
                      b.first_dtype, b.second_dtype, b.logical_bytes, b.payload_sha256);
  }
};

struct Manifest {
  std::string namespace_id;
  std::string block_key;
  std::string numerics_id;
  std::string parent_key;
  std::vector<PromptCacheBlock> blocks;

  std::string ToJson() const;
  // UNIMPLEMENTED if the format is newer than kStoreFormatVersion.
  static absl::StatusOr<Manifest> FromJson(std::string_view json);

  friend bool operator==(const Manifest&, const Manifest&) = default;
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_FORMAT_MANIFEST_H_
