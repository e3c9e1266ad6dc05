// Says which tensors an attention layer caches for each token.
#ifndef SHARDWELL_MODEL_CACHE_LAYOUT_H_
#define SHARDWELL_MODEL_CACHE_LAYOUT_H_

#include <cstdint>

namespace shardwell {

// Whether a layer was trained with separate key and value projections (kFull), or with one
// projection for both (kSharedKV).
enum class AttentionProjection : uint8_t { kFull, kSharedKV };

// What a layer keeps for each token. kKV keeps keys and values. kK keeps one tensor, in half the
// bytes: attention reads it as the values, and derives the keys from it.
enum class CacheLayout : uint8_t { kKV = 0, kK = 1 };

// Returns the smallest layout that can serve a layer with this projection.
constexpr CacheLayout LayoutFor(AttentionProjection projection) {
  return projection == AttentionProjection::kSharedKV ? CacheLayout::kK : CacheLayout::kKV;
}

// Returns the number of tensors that are stored for each token and KV head.
constexpr int TensorCount(CacheLayout layout) { return layout == CacheLayout::kKV ? 2 : 1; }

}  // namespace shardwell

#endif  // SHARDWELL_MODEL_CACHE_LAYOUT_H_
