// Prepares one split of attention, and cuts its queries into tiles, for any kind of arithmetic.
// Highway compiles this file once for each instruction set. A "tile" is up to kTileRows queries,
// whose sums stay in registers. Each query is one row of the tile.
//
// The arithmetic comes from a template parameter, Tiles. Its function Attend takes a Split, a
// tile's queries, their Visibility, the scale of the scores, and the tile's partials with the
// distance between them. The partials start as zeros. Tiles::Widened is the type in which it takes
// FP8 numbers that have been widened in memory.
#if defined(SHARDWELL_KERNELS_CPU_ATTENTION_SPLIT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDWELL_KERNELS_CPU_ATTENTION_SPLIT_INL_H_
#undef SHARDWELL_KERNELS_CPU_ATTENTION_SPLIT_INL_H_
#else
#define SHARDWELL_KERNELS_CPU_ATTENTION_SPLIT_INL_H_
#endif

#include <algorithm>
#include <span>

#include "kernels/cpu/attention_tile.h"
#include "kernels/cpu/fp8-inl.h"
#include "kernels/cpu/simd-inl.h"
#include "kernels/kv_scales.h"

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

inline constexpr int kTileRows = 6;
inline constexpr int kSplitPages = kSplitTokens / kPageTokens;

// Points at the pages of one split of one KV head. Positions count from the split's start.
template <typename T>
struct Split {
  const T* keys[kSplitPages];
  const T* values[kSplitPages];
  // The key tiles of the work that follows, which are only prefetched.
  const T* next_keys[kSplitPages];
  int dim;
  int padded_dim;
  // Whether an earlier tile has read the split, so that it need not be prefetched.
  bool is_cached = false;
};

// One query's scores over a split, which Softmax turns into weights in place.
using Scores = float[kSplitTokens];

// The positions of a split that the rows of a tile see.
struct Visibility {
  // The split starts at position `origin`.
  Visibility(std::span<const Query> queries, int origin) {
    for (size_t r = 0; r < queries.size(); ++r) {
      const Range row{std::clamp(queries[r].visible.begin - origin, 0, kSplitTokens),
                      std::clamp(queries[r].visible.end - origin, 0, kSplitTokens)};
      by_row[r] = row;
      by_any = {std::min(by_any.begin, row.begin), std::max(by_any.end, row.end)};
      by_all = {std::max(by_all.begin, row.begin), std::min(by_all.end, row.end)};
    }
    by_all.begin = RoundUp(by_all.begin, 2);
    by_all.end = std::max(by_all.begin, by_all.end / 2 * 2);
  }

  // A masked value may be NaN, so it cannot be multiplied by a weight of zero. So the positions
  // before and after `by_all`, which these two return, are added one row at a time.
  Range Before(int r) const { return {by_row[r].begin, std::min(by_all.begin, by_row[r].end)}; }
  Range After(int r) const { return {by_all.end, by_row[r].end}; }

  Range by_row[kTileRows];
  Range by_any{kSplitTokens, 0};
  // Both its ends are even, for arithmetic that takes positions in pairs.
  Range by_all{0, kSplitTokens};
};

// Computes the key tile of one page of a CacheLayout::kK layer from its value tile, by applying the
// key norm's weights and RoPE. The page's first token is at position `origin`. Tokens from `end` on
// have no angles, and are only copied. Dimensions that RoPE does not rotate are only copied too,
// since their weights are folded into the queries (FoldKeyWeights in row_ops.cc).
template <typename T>
void DeriveKeys(const AttentionLayer& layer, const Split<T>& split, const T* values, int origin,
                int end, T* keys) {
  const auto [pairs, distance] = layer.rotation;
  for (size_t t = 0; t < kPageTokens; ++t, values += split.padded_dim) {
    T* key = keys + t;
    for (size_t d = 0; d < split.dim; ++d) hwy::CopySameSize(&values[d], &key[d * kPageTokens]);
    if (origin + t >= end) continue;
    const float* angles = layer.key_angles.Row(origin + static_cast<int>(t));
    ForEachPart(pairs, [&](auto part) HWY_ATTR {
      const auto load = [&](int first) HWY_ATTR {
        T stored[kLanes] = {};
        std::copy_n(values + first + part.at, part.count, stored);
        const Vec value = LoadAsFloats(stored);
        return layer.key_norm != nullptr ? hn::Mul(value, part.Load(layer.key_norm + first))
                                         : value;
      };
      const Vec x = load(0);
      const Vec y = load(distance);
      const Vec cos = part.Load(angles);
      const Vec sin = part.Load(angles + pairs);
      part.Scatter(hn::NegMulAdd(y, sin, hn::Mul(x, cos)), kPageTokens, key);
      part.Scatter(hn::MulAdd(x, sin, hn::Mul(y, cos)), kPageTokens,
                   key + size_t{kPageTokens} * distance);
    });
  }
}

// Returns the factor that turns what LoadStored gives into the number that the pool holds.
inline float UnitOf(const PagedKv& pool) {
  return pool.shape().dtype == DType::kFp8 ? kFp8Unit : 1;
}

// Implements AttendSplit for a pool whose elements have type Stored. If T is another type, the
// split is first widened to it in `scratch`, which changes no bit of the result.
template <typename Tiles, typename Stored, typename T = Stored>
void AttendSplitAs(const SplitWork& work, const SplitWork& next, float* partials, float* scratch) {
  const KvHead& kv = *work.kv;
  const std::span<const Query> queries = work.queries;
  const PagedKv& pool = *kv.pool;
  const int layer = kv.layer->index;
  const int origin = work.split * kSplitTokens;
  const int end = queries.back().visible.end;
  const int pages = std::min(kSplitPages, CeilDiv(end - origin, kPageTokens));
  Split<T> split{.dim = pool.shape().head_dim, .padded_dim = pool.padded_dim()};
  const size_t tile_size = size_t{kPageTokens} * split.padded_dim;
  // Returns a tile of the split's page p. In `scratch`, the keys of all pages precede the values.
  const auto read_tile = [&](int p, int tensor, bool is_keys) HWY_ATTR -> const T* {
    const auto tile_of = [&](int page) {
      return pool.Tile<Stored>(kv.pages[work.split * kSplitPages + page], layer, kv.head, tensor);
    };
    if constexpr (std::is_same_v<Stored, T>) {
      return tile_of(p);
    } else {
      return WidenStored(
          tile_of(p), /*next=*/tile_of(std::min(p + 1, pages - 1)), tile_size,
          reinterpret_cast<T*>(scratch) + (is_keys ? p : kSplitPages + p) * tile_size);
    }
  };
  const int next_last_page = (next.queries.back().visible.end - 1) / kPageTokens;
  // Pages before the sliding window are skipped, since they may belong to another sequence.
  for (int p = std::max(0, queries.front().visible.begin - origin) / kPageTokens; p < pages; ++p) {
    const int ahead = std::min(next.split * kSplitPages + p, next_last_page);
    split.next_keys[p] = pool.Tile<T>(next.kv->pages[ahead], layer, next.kv->head, 0);
    if (pool.HasKeys(layer)) {
      split.keys[p] = read_tile(p, 0, /*is_keys=*/true);
      split.values[p] = read_tile(p, 1, /*is_keys=*/false);
    } else if constexpr (!std::is_same_v<T, Fp8Bits>) {
      T* keys = reinterpret_cast<T*>(scratch) + p * tile_size;
      split.values[p] = read_tile(p, 0, /*is_keys=*/false);
      DeriveKeys(*kv.layer, split, split.values[p], origin + p * kPageTokens, end, keys);
      split.keys[p] = keys;
    }
  }
  const float scale =
      kv.layer->scale * ScalesOf(*kv.layer, pool.shape()).OfKeys(kv.head) * UnitOf(pool);
  const size_t stride = PartialFloats(pool);
  // The queries are divided into tiles whose sizes differ by at most one.
  const size_t tiles = CeilDiv<size_t>(queries.size(), kTileRows);
  for (size_t t = 0, first = 0; t < tiles; ++t) {
    const size_t rows = (queries.size() + t) / tiles;
    const std::span<const Query> tile = queries.subspan(first, rows);
    std::fill_n(partials + first * stride, rows * stride, 0.0F);
    if (const Visibility seen(tile, origin); seen.by_any.size() > 0) {
      Tiles::Attend(split, tile, seen, scale, partials + first * stride, stride);
      split.is_cached = true;
    }
    first += rows;
  }
}

// Implements AttendSplit for a pool of FP8.
template <typename Tiles>
void AttendFp8Split(const SplitWork& work, const SplitWork& next, float* partials, float* scratch) {
  // Up to this many queries widen FP8 in registers, once for each tile. For more, it is faster to
  // widen a split once, into memory. Derived keys need that too, since they must not be rounded to
  // FP8 again.
  constexpr size_t kMaxFp8Queries = size_t{8} * kTileRows;
  if (work.queries.size() <= kMaxFp8Queries && work.kv->pool->HasKeys(work.kv->layer->index)) {
    AttendSplitAs<Tiles, Fp8Bits>(work, next, partials, scratch);
  } else {
    AttendSplitAs<Tiles, Fp8Bits, typename Tiles::Widened>(work, next, partials, scratch);
  }
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
