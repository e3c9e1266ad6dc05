// A shard: one rank's slice of one block, as one safetensors file. docs/store.md has the format.
#ifndef SHARDWELL_CACHE_STORE_FORMAT_SHARD_H_
#define SHARDWELL_CACHE_STORE_FORMAT_SHARD_H_

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/dtype.h"
#include "base/sha256.h"
#include "base/types.h"
#include "cache_store/format/shard_class.h"
#include "cache_store/format/shard_path.h"
#include "cache_store/objects/object_store.h"
#include "model/cache_layout.h"

namespace shardwell {

// What all the shards that one rank reads and writes for one class of layers have in common.
struct ShardKind {
  std::string namespace_id;
  std::string numerics_id;
  CacheRankIdentity writer;  // The lowest rank that holds these heads.
  int head_dim = 0;
  DType dtype = DType::kF16;
  ShardClass shard_class = ShardClass::kFull;
  CacheLayout layout = CacheLayout::kKV;
  std::vector<int> layers;  // Their numbers in the model.
  int model_kv_heads = 0;
  int group_kv_heads = 0;  // That the whole group stores for a block.

  // Each array is [kBlockTokens, heads, head_dim].
  size_t ArrayBytes() const;
  // The payload is every layer's arrays, in order.
  size_t PayloadBytes() const;
};

// All that decides what a token's KV means, apart from the tokens and the numerics.
struct NamespaceInputs {
  Digest weights;
  Digest config;             // Covers the layouts.
  std::string weight_dtype;  // Empty if each tensor keeps its own.
  DType kv_dtype = DType::kF16;
  int model_revision = 0;
  std::string quantization;  // Empty for none.
};

std::string NamespaceId(const NamespaceInputs& inputs);

struct BlockIdentity {
  std::string key;
  std::string parent_key;
  int start = 0;
  std::vector<TokenId> tokens;  // kBlockTokens of them.
};

ShardAddress AddressOf(const ShardKind& kind, const BlockIdentity& block);

// A header takes about 800 bytes for each layer.
inline constexpr uint64_t kMaxShardHeaderBytes = uint64_t{1} << 20;
// The largest models' blocks take tens of MiB.
inline constexpr uint64_t kMaxShardBytes = uint64_t{2} << 30;

// The file is this header, then the payload, then the tokens.
std::string ShardHeader(const ShardKind& kind, const BlockIdentity& block,
                        std::span<const std::byte> payload);

// The next three fail with DATA_LOSS for a bad shard, with UNIMPLEMENTED for one of a newer format,
// and otherwise as the store did.

// Reads the payload, and succeeds only if the file is intact and is exactly the shard asked for.
absl::Status ReadShard(const StoredObject& file, const ShardKind& kind, const BlockIdentity& block,
                       std::span<std::byte> payload);

// Checks all that can be checked without the model and the salt: that the file is intact, and is
// the shard that its path names.
absl::Status VerifyShard(const StoredObject& file);

// Succeeds if the file starts with a shard's header, whatever follows.
absl::Status RecogniseShard(const StoredObject& file);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_FORMAT_SHARD_H_
