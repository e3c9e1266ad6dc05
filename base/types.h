// The basic types, constants and integer helpers that the whole program shares.
#ifndef SHARDWELL_BASE_TYPES_H_
#define SHARDWELL_BASE_TYPES_H_

#include <compare>
#include <cstdint>

namespace shardwell {

using TokenId = int32_t;

// The number of tokens in a page, the unit in which a pool allocates KV.
inline constexpr int kPageTokens = 16;

// The number of tokens in a block, the unit in which KV moves between the cache's tiers.
inline constexpr int kBlockTokens = 128;
inline constexpr int kPagesPerBlock = kBlockTokens / kPageTokens;

// The half-open interval [begin, end).
struct Range {
  int begin = 0;
  int end = 0;

  constexpr int size() const { return end - begin; }
  friend auto operator<=>(const Range&, const Range&) = default;
};

// Divides and rounds up. `value` must not be negative.
template <typename T>
constexpr T CeilDiv(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

// Returns the size of a token mask. It has a bit for each token, lowest first, and is padded to
// whole 32-bit words.
constexpr int MaskBytes(int vocab) { return CeilDiv(vocab, 32) * 4; }

template <typename T>
constexpr T RoundUp(T value, T multiple) {
  return CeilDiv(value, multiple) * multiple;
}

}  // namespace shardwell

#endif  // SHARDWELL_BASE_TYPES_H_
