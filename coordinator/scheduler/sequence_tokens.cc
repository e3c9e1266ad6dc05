#include "coordinator/scheduler/sequence_tokens.h"

#include <string_view>
#include <utility>

#include "absl/base/call_once.h"

namespace shardwell {

struct SequenceTokens::Shared {
  Shared(std::span<const TokenId> tokens, PrefixScope prefix_scope)
      : prompt(tokens.begin(), tokens.end()), scope(std::move(prefix_scope)) {}

  const std::vector<TokenId> prompt;
  const PrefixScope scope;
  absl::once_flag keys_hashed;
  std::vector<std::string> keys;
};

SequenceTokens::SequenceTokens(std::span<const TokenId> prompt, PrefixScope scope)
    : shared_(std::make_shared<Shared>(prompt, std::move(scope))), prompt_(shared_->prompt) {}

const PrefixScope& SequenceTokens::scope() const { return shared_->scope; }

std::span<const TokenId> SequenceTokens::output() const {
  return std::span(tail_).last(size() - prompt_.size());
}

void SequenceTokens::Append(TokenId token) {
  if (tail_.empty()) {
    const std::span<const TokenId> partial_block = prompt_.subspan(tail_start());
    tail_.assign(partial_block.begin(), partial_block.end());
  }
  tail_.push_back(token);
}

std::span<const TokenId> SequenceTokens::Aligned(size_t index, size_t count) const {
  const size_t start = index * count;
  if (start + count <= prompt_.size()) return prompt_.subspan(start, count);
  return std::span(tail_).subspan(start - tail_start(), count);
}

std::span<const std::string> SequenceTokens::PromptBlockKeys() const {
  std::vector<std::string>& keys = shared_->keys;
  absl::call_once(shared_->keys_hashed, [&] {
    keys.resize(prompt_.size() / kBlockTokens);
    for (size_t i = 0; i < keys.size(); ++i) {
      keys[i] = BlockKey(i > 0 ? keys[i - 1] : std::string_view(""), scope(), Block(i));
    }
  });
  return keys;
}

}  // namespace shardwell
