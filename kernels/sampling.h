// What it means to sample a token. A sample depends only on the logits and on a SampleRow, which
// can be rebuilt from a request and its tokens.
#ifndef SHARDWELL_KERNELS_SAMPLING_H_
#define SHARDWELL_KERNELS_SAMPLING_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/mix.h"
#include "base/types.h"

namespace shardwell {

struct TokenCount {
  TokenId token;
  int in_output;  // 0 for a token of the prompt alone.
};

struct TokenValue {
  TokenId token;
  float value;
};

// The order of tokens by likelihood: higher values first, then lower ids.
constexpr bool Likelier(const TokenValue& a, const TokenValue& b) {
  return a.value != b.value ? a.value > b.value : a.token < b.token;
}

// The fields act in the order given, as transformers' logits processors do.
struct SampleRow {
  int vocab = 0;  // Ids from here up are padding: never sampled, and never listed.
  std::span<const TokenId> bias_tokens;
  std::span<const float> bias_values;
  std::span<const TokenCount> seen;  // Each token once.
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::span<const TokenId> banned;
  std::span<const char> allowed;  // A mask of MaskBytes(vocab); empty for all.
  float temperature = 0;
  int top_k = 0;  // 0 for all. Tokens tied with the last one stay.
  float top_p = 1;
  float min_p = 0;
  uint64_t noise_key = 0;

  std::optional<TokenId> given;  // Scores this token instead of sampling one.
  std::optional<int> logprobs;   // How many of the likeliest tokens to list.

  // Below this, only exact ties could come out differently.
  bool greedy() const { return temperature < 1e-5F; }
};

struct Sample {
  std::optional<TokenId> token;  // None if a logit was not finite, or every token was banned.
  float logprob = 0;             // Of the raw logits, if logprobs were asked for.
  std::vector<TokenValue> top;
};

// `position` is that of the token being produced, counted from the start of the prompt.
constexpr uint64_t NoiseKey(uint64_t seed, int choice, int position) {
  return Mix(Mix(Mix(seed, 0), choice), position);
}

// Strictly inside (0, 1). The sample is the token with the highest logit - log(-log(noise)).
constexpr double Noise(uint64_t key, TokenId token) {
  return (static_cast<double>(static_cast<int64_t>(Mix(key, token) >> 12)) + 0.5) * 0x1p-52;
}

// Applies the row's bias, penalties, bans and mask to logits in host memory.
void AdjustLogits(const SampleRow& row, float* logits);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_SAMPLING_H_
