// Makes blocks and shards for the store's tests, fuzzer and benchmark.
#ifndef SHARDWELL_CACHE_STORE_FORMAT_TEST_BLOCKS_H_
#define SHARDWELL_CACHE_STORE_FORMAT_TEST_BLOCKS_H_

#include <numeric>
#include <vector>

#include "base/mix.h"
#include "cache_store/format/block_key.h"
#include "cache_store/format/shard.h"

namespace shardwell {

// Returns the kind of `writer`'s shards in a model with two layers and four KV heads. Each
// tensor-parallel size has its own numerics id.
inline ShardKind TestKind(CacheRankIdentity writer = {0, 1, {0, 4}}) {
  return {.namespace_id = NamespaceId({}),
          .numerics_id = std::string(16, static_cast<char>('0' + writer.tp_size)),
          .writer = writer,
          .head_dim = 2,
          .layers = {0, 5},
          .model_kv_heads = 4,
          .group_kv_heads = 4};
}

// Is like TestKind, but every size has the numerics id of size 1.
inline ShardKind AnySizeKind(CacheRankIdentity writer) {
  ShardKind kind = TestKind(writer);
  kind.numerics_id = TestKind().numerics_id;
  return kind;
}

// Returns the blocks of a prompt whose token ids count up from `first`.
inline std::vector<BlockIdentity> TestChain(TokenId first, int blocks = 1) {
  std::vector<BlockIdentity> chain;
  for (int i = 0; i < blocks; ++i) {
    BlockIdentity block{.parent_key = i > 0 ? chain.back().key : "",
                        .start = i * kBlockTokens,
                        .tokens = std::vector<TokenId>(kBlockTokens)};
    std::iota(block.tokens.begin(), block.tokens.end(), first + block.start);
    block.key = BlockKey(block.parent_key, {}, block.tokens);
    chain.push_back(std::move(block));
  }
  return chain;
}

// Returns a payload in which each byte depends on the block and on its place in the whole model, so
// that a KV head has the same bytes whichever rank writes it.
inline std::vector<std::byte> TestPayload(const ShardKind& kind, const BlockIdentity& block) {
  const size_t head_bytes = kind.head_dim * SizeOf(kind.dtype);
  const Range heads = kind.writer.kv_heads;
  std::vector<std::byte> payload;
  for (size_t row = 0; payload.size() < kind.PayloadBytes(); ++row) {
    for (size_t at = heads.begin * head_bytes; at < heads.end * head_bytes; ++at) {
      payload.push_back(static_cast<std::byte>(Mix(Mix(block.tokens[0], row), at)));
    }
  }
  return payload;
}

// Returns the whole file of a valid shard that holds TestPayload.
inline std::string TestShard(const ShardKind& kind, const BlockIdentity& block) {
  const std::vector<std::byte> payload = TestPayload(kind, block);
  return ShardHeader(kind, block, payload)
      .append(reinterpret_cast<const char*>(payload.data()), payload.size())
      .append(reinterpret_cast<const char*>(block.tokens.data()), kBlockTokens * sizeof(TokenId));
}

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_FORMAT_TEST_BLOCKS_H_
