#ifndef SHARDWELL_MODEL_CACHE_LAYOUT_H_
#define SHARDWELL_MODEL_CACHE_LAYOUT_H_

#include <cstdint>

namespace shardwell {

// How a layer was trained: with its own key and value projections, or with one for both.
enum class AttentionProjection : uint8_t { kFull, kSharedKV };

// What a layer keeps per token. kKV: keys and values. kK: one tensor, which attention reads as
// both, in half the bytes.
enum class CacheLayout : uint8_t { kKV = 0, kK = 1 };

constexpr CacheLayout LayoutFor(AttentionProjection projection) {
  return projection == AttentionProjection::kSharedKV ? CacheLayout::kK : CacheLayout::kKV;
}

// The number of tensors stored per token and KV head.
constexpr int TensorCount(CacheLayout layout) { return layout == CacheLayout::kKV ? 2 : 1; }

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_CACHE_LAYOUT_H_
