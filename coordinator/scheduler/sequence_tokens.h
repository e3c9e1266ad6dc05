// The tokens of a sequence, held so that the choices of a request share their prompt.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_TOKENS_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_TOKENS_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"
#include "cache_store/format/block_key.h"

namespace shardwell {

// A prompt, followed by the tokens that have been generated so far. Copies share the prompt, its
// scope and the keys of its blocks, so a copy costs nothing that grows with the prompt. Different
// threads may use different copies.
class SequenceTokens {
 public:
  SequenceTokens() : SequenceTokens(std::span<const TokenId>()) {}
  // The sequence shares cached prefixes only with sequences of the same `scope`.
  explicit SequenceTokens(std::span<const TokenId> prompt, PrefixScope scope = {});

  const PrefixScope& scope() const;
  std::span<const TokenId> prompt() const { return prompt_; }
  // The result is valid until the next Append.
  std::span<const TokenId> output() const;
  size_t size() const { return tail_.empty() ? prompt_.size() : tail_start() + tail_.size(); }

  // Returns a prompt of the first `count` tokens, in the same scope. It takes over the keys of this
  // prompt's blocks.
  SequenceTokens FirstAsPrompt(size_t count) const;

  // Adds a token to the output.
  void Append(TokenId token);

  // These return the tokens of a whole page or block. They are valid until the next Append.
  std::span<const TokenId> Page(size_t index) const { return Aligned(index, kPageTokens); }
  std::span<const TokenId> Block(size_t index) const { return Aligned(index, kBlockTokens); }

  // Returns the key of each whole block of the prompt. The first call on any copy hashes them.
  std::span<const std::string> PromptBlockKeys() const;

 private:
  struct Shared;

  size_t tail_start() const { return prompt_.size() / kBlockTokens * kBlockTokens; }
  std::span<const TokenId> Aligned(size_t index, size_t count) const;

  std::shared_ptr<Shared> shared_;
  // This points into shared_.
  std::span<const TokenId> prompt_;
  // This is empty until there is output. It then holds all tokens from the start of the block in
  // which the prompt ends, so that every page and block is contiguous.
  std::vector<TokenId> tail_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_TOKENS_H_
