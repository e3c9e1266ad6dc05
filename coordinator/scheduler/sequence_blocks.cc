#include "coordinator/scheduler/sequence_blocks.h"

#include <span>
#include <string_view>

#include "cache_store/format/block_key.h"

namespace shardwell {

const std::string& SequenceBlocks::Key(size_t index) {
  const std::span<const std::string> prompt_keys = tokens_.PromptBlockKeys();
  if (index < prompt_keys.size()) return prompt_keys[index];
  for (size_t next = prompt_keys.size() + later_keys_.size(); next <= index; ++next) {
    std::string_view parent_key = prompt_keys.empty() ? std::string_view("") : prompt_keys.back();
    if (!later_keys_.empty()) parent_key = later_keys_.back();
    later_keys_.push_back(BlockKey(parent_key, tokens_.scope(), tokens_.Block(next)));
  }
  return later_keys_[index - prompt_keys.size()];
}

rank::Block SequenceBlocks::Describe(size_t index) {
  rank::Block block;
  block.set_key(Key(index));
  if (index > 0) block.set_parent_key(Key(index - 1));
  block.set_start(static_cast<int>(index * kBlockTokens));
  const std::span<const TokenId> tokens = tokens_.Block(index);
  block.mutable_tokens()->Assign(tokens.begin(), tokens.end());
  return block;
}

}  // namespace shardwell
