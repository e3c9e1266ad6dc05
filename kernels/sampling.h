// Defines how a token is sampled, for all backends. A sample depends only on the logits and on a
// SampleRow, which can be rebuilt from a request and its tokens.
#ifndef SHARDWELL_KERNELS_SAMPLING_H_
#define SHARDWELL_KERNELS_SAMPLING_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/mix.h"
#include "base/types.h"

namespace shardwell {

// A token that occurs in a sequence, as the penalties need it.
struct TokenCount {
  TokenId token;
  // How often the token occurs in the output. It is 0 if the token is only in the prompt.
  int output_count;
};

// A token with its logit or its logprob.
struct TokenValue {
  TokenId token;
  float value;
};

// Orders tokens from the most likely to the least. Among equal values the lower id comes first.
constexpr bool Likelier(const TokenValue& a, const TokenValue& b) {
  return a.value != b.value ? a.value > b.value : a.token < b.token;
}

// The sampling parameters for one row of logits. They are applied in the order of the fields, as
// transformers' logits processors are. The spans point at host memory, which the caller owns.
struct SampleRow {
  // The size of the vocabulary. Ids from here up are padding, and are never sampled or listed.
  int vocab = 0;
  // The request's `logit_bias`: bias_values[i] is added to the logit of bias_tokens[i].
  std::span<const TokenId> bias_tokens;
  std::span<const float> bias_values;
  // The tokens that the three penalties apply to. Each is listed once.
  std::span<const TokenCount> seen;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  // Tokens that must not be sampled.
  std::span<const TokenId> banned;
  // The token mask, of MaskBytes(vocab) bytes with a bit for each token. If it is empty, every
  // token is allowed.
  std::span<const char> allowed;
  float temperature = 0;
  // Only this many of the likeliest tokens are kept, and any that tie with the last of them. Zero
  // keeps all tokens.
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  // The result of NoiseKey, which decides the random draw.
  uint64_t noise_key = 0;

  // If this is set, the token is scored and returned, and nothing is sampled.
  std::optional<TokenId> given;
  // If this is set, logprobs are computed, and this many of the likeliest tokens are listed.
  std::optional<int> logprobs;
  // Whether they are those of the distribution that the token is drawn from, after all of the
  // above. Tokens that cannot be drawn are then not listed. A greedy row counts as having a
  // temperature of 1, and no top-k, top-p or min-p. This must be false if `given` is set.
  bool processed_logprobs = false;

  // Whether to take the likeliest token. Below this temperature, sampling could choose differently
  // only among exact ties.
  bool greedy() const { return temperature < 1e-5F; }
  // Whether top-k, top-p or min-p may rule a token out.
  bool has_filters() const { return !greedy() && (top_k > 0 || top_p < 1 || min_p > 0); }
};

// The result of sampling one row.
struct Sample {
  // The token is absent if a logit was not finite, or if every token was ruled out.
  std::optional<TokenId> token;
  // The token's logprob, if SampleRow::logprobs was set. Unless the row asks for processed
  // logprobs, it comes from the raw logits, before any bias, penalty or temperature.
  float logprob = 0;
  // The likeliest tokens with their logprobs, in the order of Likelier.
  std::vector<TokenValue> top;
};

// Returns the key of the noise for one sample. `position` is that of the token being produced,
// counted from the start of the prompt.
constexpr uint64_t NoiseKey(uint64_t seed, int choice, int position) {
  return Mix(Mix(Mix(seed, 0), choice), position);
}

// Returns a token's uniform noise, strictly between 0 and 1, from the top 52 bits of a hash.
// Sampling uses the Gumbel-max trick: it takes the token with the highest logit - log(-log(noise)).
constexpr double Noise(uint64_t key, TokenId token) {
  return (static_cast<double>(static_cast<int64_t>(Mix(key, token) >> 12)) + 0.5) * 0x1p-52;
}

// Applies the row's bias, penalties, bans and mask to logits in host memory.
void AdjustLogits(const SampleRow& row, float* logits);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_SAMPLING_H_
