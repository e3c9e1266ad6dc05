// Blocks for the store's tests. Each byte of a payload follows from where it belongs in the model.
#ifndef SHARDWELL_CACHE_STORE_FORMAT_TEST_BLOCKS_H_
#define SHARDWELL_CACHE_STORE_FORMAT_TEST_BLOCKS_H_

#include <numeric>
#include <vector>

#include "base/mix.h"
#include "cache_store/format/block_key.h"
#include "cache_store/format/shard.h"

namespace shardwell {

inline ShardKind TestKind(CacheRankIdentity writer = {0, 1, {0, 4}}) {
  return {.namespace_id = NamespaceId({}),
          .numerics_id = std::string(16, static_cast<char>('0' + writer.tp_size)),
          .writer = writer,
          .head_dim = 2,
          .layers = {0, 5},
          .model_kv_heads = 4,
          .group_kv_heads = 4};
}

// The blocks of a prompt that counts up from `first`.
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

inline std::vector<std::byte> TestPayload(const ShardKind& kind, const BlockIdentity& block) {
  const size_t head = kind.head_dim * SizeOf(kind.dtype);
  const Range heads = kind.writer.kv_heads;
  std::vector<std::byte> payload;
  for (size_t row = 0; payload.size() < kind.PayloadBytes(); ++row) {
    for (size_t at = heads.begin * head; at < heads.end * head; ++at) {
      payload.push_back(static_cast<std::byte>(Mix(Mix(block.tokens[0], row), at)));
    }
  }
  return payload;
}

inline std::string TestShard(const ShardKind& kind, const BlockIdentity& block) {
  const std::vector<std::byte> payload = TestPayload(kind, block);
  return ShardHeader(kind, block, payload)
      .append(reinterpret_cast<const char*>(payload.data()), payload.size())
      .append(reinterpret_cast<const char*>(block.tokens.data()), kBlockTokens * sizeof(TokenId));
}

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_FORMAT_TEST_BLOCKS_H_
