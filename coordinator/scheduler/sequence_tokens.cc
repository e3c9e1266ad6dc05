#include "coordinator/scheduler/sequence_tokens.h"

#include <algorithm>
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

SequenceTokens SequenceTokens::FirstAsPrompt(size_t count) const {
  std::vector<TokenId> tokens(prompt_.begin(), prompt_.end());
  tokens.insert(tokens.end(), output().begin(), output().end());
  tokens.resize(count);
  SequenceTokens first(tokens, scope());
  const std::span<const std::string> keys = PromptBlockKeys();
  first.shared_->keys.assign(keys.begin(),
                             keys.begin() + std::min(keys.size(), count / kBlockTokens));
  return first;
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
    const size_t known = keys.size();
    keys.resize(prompt_.size() / kBlockTokens);
    for (size_t i = known; i < keys.size(); ++i) {
      keys[i] = BlockKey(i > 0 ? keys[i - 1] : std::string_view(""), scope(), Block(i));
    }
  });
  return keys;
}

}  // namespace shardwell
