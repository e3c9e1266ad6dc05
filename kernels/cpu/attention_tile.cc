// Attention's arithmetic in float32, which Highway compiles once for each instruction set. It uses
// the words of attention_split-inl.h.
#include "kernels/cpu/attention_tile.h"

#include <algorithm>
#include <cmath>

#include "kernels/kv_scales.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_tile.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/attention_split-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {
namespace {

// Returns how many vectors of sums each row of a tile can keep in registers.
constexpr int ColumnsFor(int rows) { return rows <= 3 || kRegisters == 32 ? 4 : 2; }

// Adds rows[r][at] times the vector at columns[c] + offset to sums[r][c], for every r and c.
template <typename T, int kRows, int kColumns>
HWY_INLINE void AddProducts(const float* const (&rows)[kRows], size_t at,
                            const T* const (&columns)[kColumns], size_t offset,
                            Vec (&sums)[kRows][kColumns]) {
  // The loops are ordered so that the smaller set of factors stays in registers.
  if constexpr (kRows < kColumns) {
    HWY_UNROLL(8)
    for (int c = 0; c < kColumns; ++c) {
      const Vec stored = LoadStored(columns[c] + offset);
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) {
        sums[r][c] = hn::MulAdd(hn::Set(kFloats, rows[r][at]), stored, sums[r][c]);
      }
    }
  } else {
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      const Vec factor = hn::Set(kFloats, rows[r][at]);
      HWY_UNROLL(8)
      for (int c = 0; c < kColumns; ++c) {
        sums[r][c] = hn::MulAdd(factor, LoadStored(columns[c] + offset), sums[r][c]);
      }
    }
  }
}

// Computes the dot product of each query with each key in `span`. It writes whole vectors, so it
// also writes scores just outside `span`.
template <typename T, int kRows>
HWY_NOINLINE void ScoreTile(const Split<T>& split, const Query* queries, Range span,
                            Scores* scores) {
  constexpr int kColumns = ColumnsFor(kRows);
  const float* rows[kRows];
  for (int r = 0; r < kRows; ++r) rows[r] = queries[r].vector;
  const int last = (span.end - 1) / kLanes * kLanes;
  const size_t end = size_t{1} * split.dim;
  for (int first = span.begin / kLanes * kLanes; first <= last; first += kColumns * kLanes) {
    // A column past the end of the span repeats the last vector.
    const auto position = [&](int c) { return std::min(first + c * kLanes, last); };
    const T* columns[kColumns];
    Vec sums[kRows][kColumns];
    HWY_UNROLL(8)
    for (int c = 0; c < kColumns; ++c) {
      columns[c] = split.keys[position(c) / kPageTokens] + position(c) % kPageTokens;
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) sums[r][c] = hn::Zero(kFloats);
    }
    // Pages lie too far apart for the hardware's prefetcher. So the loop prefetches the keys of the
    // next pages, and the values of these pages.
    constexpr int kPages = CeilDiv(kColumns * kLanes, kPageTokens);
    const T* ahead[2 * kPages];
    for (size_t p = 0; p < kPages; ++p) {
      const int page = first / kPageTokens + static_cast<int>(p);
      ahead[2 * p] = split.keys[std::min(page + kPages, last / kPageTokens)];
      ahead[2 * p + 1] = split.values[std::min(page, last / kPageTokens)];
    }
    for (size_t d = 0; d < end; ++d) {
      // In FP8, four dimensions share a cache line.
      if (!split.is_cached && (sizeof(T) > 1 || d % (kCacheLineBytes / kPageTokens) == 0)) {
        HWY_UNROLL(8)
        for (const T* tile : ahead) PrefetchToL2(tile + d * kPageTokens);
      }
      AddProducts(rows, d, columns, d * kPageTokens, sums);
    }
    HWY_UNROLL(8)
    for (int c = 0; c < kColumns; ++c) {
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) hn::Store(sums[r][c], kFloats, scores[r] + position(c));
    }
  }
}

// Adds weight * value to each query's partial, for each position of `span` in order. `stride` is
// the distance between the queries' partials.
template <typename T, int kRows>
HWY_NOINLINE void AddWeightedValues(const Split<T>& split, const Scores* weights, Range span,
                                    float* partials, size_t stride) {
  constexpr int kColumns = ColumnsFor(kRows);
  const float* rows[kRows];
  for (int r = 0; r < kRows; ++r) rows[r] = weights[r];
  const size_t row_stride = split.padded_dim;
  for (int first = 0; first < split.dim; first += kColumns * kLanes) {
    const auto dim = [&](int c) { return std::min(first + c * kLanes, split.padded_dim - kLanes); };
    Vec sums[kRows][kColumns];
    HWY_UNROLL(8)
    for (int c = 0; c < kColumns; ++c) {
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r)
        sums[r][c] = hn::LoadU(kFloats, partials + r * stride + dim(c));
    }
    for (size_t at = span.begin; at < span.end;) {
      const T* columns[kColumns];
      HWY_UNROLL(8)
      for (int c = 0; c < kColumns; ++c) columns[c] = split.values[at / kPageTokens] + dim(c);
      const T* ahead = split.next_keys[at / kPageTokens] + first;
      const size_t end = std::min<size_t>(span.end, (at / kPageTokens + 1) * kPageTokens);
      for (size_t offset = at % kPageTokens * row_stride; at < end; ++at, offset += row_stride) {
        // A tile of few rows is limited by memory bandwidth, so it prefetches the next split's
        // keys.
        HWY_UNROLL(8)
        for (size_t i = 0; kRows <= 4 && i < kColumns * kLanes; i += kCacheLineBytes / sizeof(T))
          PrefetchToL2(ahead + offset + i);
        AddProducts(rows, at, columns, offset, sums);
      }
    }
    HWY_UNROLL(8)
    for (int c = 0; c < kColumns; ++c) {
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r)
        hn::StoreU(sums[r][c], kFloats, partials + r * stride + dim(c));
    }
  }
}

// Turns the scores in `visible` into unnormalized softmax weights. Writes the highest scaled score
// to stats[0], and the sum of the weights to stats[1]. A position has the same lane whatever
// `visible` is, and masked lanes add exact zeros, so the sum's bits depend only on the scores.
void Softmax(Range visible, float scale, float* scores, float* stats) {
  const int begin = visible.begin / kLanes * kLanes;
  const int end = RoundUp(visible.end, kLanes);
  std::fill(scores + begin, scores + visible.begin, kMinusInfinity);
  std::fill(scores + visible.end, scores + end, kMinusInfinity);
  // The vector maximum and exponential may drop a NaN, which must reach the query's result.
  auto nan = hn::FirstN(kFloats, 0);
  for (int i = begin; i < end; i += kLanes)
    nan = hn::Or(nan, hn::IsNaN(hn::Load(kFloats, scores + i)));
  const float highest = Highest(scores + begin, end - begin);
  const float sum = Exponentiate(scores + begin, end - begin, highest, scale, scores + begin);
  stats[0] = highest * scale;
  stats[1] = hn::AllFalse(kFloats, nan) ? sum : NAN;
}

// The Tiles (see attention_split-inl.h) that multiply in float32.
struct FloatTiles {
  using Widened = float;

  template <typename T>
  static void Attend(const Split<T>& split, std::span<const Query> queries, const Visibility& seen,
                     float scale, float* partials, size_t stride) {
    const int rows = static_cast<int>(queries.size());
    HWY_ALIGN Scores scores[kTileRows];
    WithCount<kTileRows>(rows, [&](auto count) HWY_ATTR {
      ScoreTile<T, count()>(split, queries.data(), seen.by_any, scores);
    });
    const auto add_values_to_row = [&](int r, Range span) HWY_ATTR {
      if (span.size() > 0)
        AddWeightedValues<T, 1>(split, scores + r, span, partials + r * stride, stride);
    };
    for (int r = 0; r < rows; ++r) {
      if (seen.by_row[r].size() == 0) continue;
      Softmax(seen.by_row[r], scale, scores[r], partials + r * stride + split.padded_dim);
      add_values_to_row(r, seen.Before(r));
    }
    WithCount<kTileRows>(rows, [&](auto count) HWY_ATTR {
      AddWeightedValues<T, count()>(split, scores, seen.by_all, partials, stride);
    });
    for (int r = 0; r < rows; ++r) add_values_to_row(r, seen.After(r));
  }
};

}  // namespace

// These three implement AttendSplit, MergePartials and FinishPartials for one instruction set.
void AttendAnySplit(const SplitWork& work, const SplitWork& next, float* partials, float* scratch) {
  const PagedKv& pool = *work.kv->pool;
  if (pool.shape().dtype == DType::kFp8) {
    return AttendFp8Split<FloatTiles>(work, next, partials, scratch);
  }
  WithType(pool.shape().dtype, [&]<typename T>(T* /*type*/) HWY_ATTR {
    AttendSplitAs<FloatTiles, T>(work, next, partials, scratch);
  });
}

void Merge(const PagedKv& pool, int queries, const float* incoming, float* merged) {
  const int dim = pool.padded_dim();
  const int highest_at = dim;
  const int sum_at = dim + 1;
  const int stride = PartialFloats(pool);
  for (int q = 0; q < queries; ++q, incoming += stride, merged += stride) {
    if (incoming[sum_at] == 0) continue;
    if (merged[sum_at] == 0) {
      std::copy_n(incoming, stride, merged);
      continue;
    }
    // Both partials are rescaled to the higher of their highest scores.
    const float highest = std::max(merged[highest_at], incoming[highest_at]);
    const Vec merged_scale = ExpOfNegative(hn::Set(kFloats, merged[highest_at] - highest));
    const Vec incoming_scale = ExpOfNegative(hn::Set(kFloats, incoming[highest_at] - highest));
    ForEachPart(dim, [&](auto part) HWY_ATTR {
      part.Store(
          hn::MulAdd(part.Load(merged), merged_scale, hn::Mul(part.Load(incoming), incoming_scale)),
          merged);
    });
    merged[highest_at] = highest;
    merged[sum_at] =
        merged[sum_at] * hn::GetLane(merged_scale) + incoming[sum_at] * hn::GetLane(incoming_scale);
  }
}

void Finish(const KvHead& kv, std::span<const Query> queries, const float* partials) {
  const PagedKv& pool = *kv.pool;
  const float scale = ScalesOf(*kv.layer, pool.shape()).OfValues(kv.head) * UnitOf(pool);
  for (const Query& query : queries) {
    float sum = partials[pool.padded_dim() + 1];
    if (query.sink != nullptr) {
      // Beyond this bound the exponential would overflow, and the output is zero either way.
      const float above_highest = std::min(*query.sink - partials[pool.padded_dim()], 80.0F);
      sum += hn::GetLane(hn::Exp(kFloats, hn::Set(kFloats, above_highest)));
    }
    const Vec inverse = hn::Set(kFloats, scale / sum);
    ForEachPart(pool.shape().head_dim, [&](auto part) HWY_ATTR {
      part.Store(hn::Mul(part.Load(partials), inverse), query.out);
    });
    partials += PartialFloats(pool);
  }
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(AttendAnySplit);
HWY_EXPORT(Merge);
HWY_EXPORT(Finish);

void AttendSplit(const SplitWork& work, const SplitWork& next, float* partials, float* scratch) {
  HWY_DYNAMIC_DISPATCH(AttendAnySplit)(work, next, partials, scratch);
}

void MergePartials(const PagedKv& pool, int queries, const float* incoming, float* merged) {
  HWY_DYNAMIC_DISPATCH(Merge)(pool, queries, incoming, merged);
}

void FinishPartials(const KvHead& kv, std::span<const Query> queries, const float* partials) {
  HWY_DYNAMIC_DISPATCH(Finish)(kv, queries, partials);
}

}  // namespace shardwell::cpu
#endif
