#include "coordinator/scheduler/sequence_blocks.h"

#include <string_view>

#include "cache_store/format/block_key.h"

namespace shardwell {

std::span<const TokenId> SequenceBlocks::TokensOf(size_t index) const {
  return std::span(spec_.tokens).subspan(index * kBlockTokens, kBlockTokens);
}

const std::string& SequenceBlocks::Key(size_t index) {
  while (keys_.size() <= index) {
    const std::string_view parent_key = keys_.empty() ? std::string_view("") : keys_.back();
    keys_.push_back(BlockKey(parent_key, spec_.scope, TokensOf(keys_.size())));
  }
  return keys_[index];
}

rank::Block SequenceBlocks::Describe(size_t index) {
  rank::Block block;
  block.set_key(Key(index));
  if (index > 0) block.set_parent_key(keys_[index - 1]);
  block.set_start(static_cast<int>(index * kBlockTokens));
  const std::span<const TokenId> tokens = TokensOf(index);
  block.mutable_tokens()->Assign(tokens.begin(), tokens.end());
  return block;
}

}  // namespace shardwell
