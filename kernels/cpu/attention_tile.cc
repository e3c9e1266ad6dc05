#include "kernels/cpu/attention_tile.h"

#include <algorithm>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_tile.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileRows = 6;
constexpr size_t kLineBytes = 64;
constexpr int kSplitPages = kSplitTokens / kPageTokens;

// As many vectors as the registers hold beside `rows` rows of sums.
constexpr int ColumnsFor(int rows) { return rows <= 3 || kRegisters == 32 ? 4 : 2; }

// One split of one head. Positions here count from the split's start.
template <typename T>
struct Split {
  const T* keys[kSplitPages];
  const T* values[kSplitPages];
  const T* next_keys[kSplitPages];
  int dim;
  int padded_dim;
};

using Scores = float[kSplitTokens];

// sums[r][c] += rows[r][at] * the vector at columns[c] + offset.
template <typename T, int kRows, int kColumns>
HWY_INLINE void AddProducts(const float* const (&rows)[kRows], size_t at,
                            const T* const (&columns)[kColumns], size_t offset,
                            Vec (&sums)[kRows][kColumns]) {
  // The fewer of the two kinds of factor stay in registers.
  if constexpr (kRows < kColumns) {
    HWY_UNROLL(8)
    for (int c = 0; c < kColumns; ++c) {
      const Vec stored = LoadAsFloats(columns[c] + offset);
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
        sums[r][c] = hn::MulAdd(factor, LoadAsFloats(columns[c] + offset), sums[r][c]);
      }
    }
  }
}

// Scores for the whole vectors that cover `span`.
template <typename T, int kRows>
HWY_NOINLINE void ScoreTile(const Split<T>& split, const Query* queries, Range span,
                            Scores* scores) {
  constexpr int kColumns = ColumnsFor(kRows);
  const float* rows[kRows];
  for (int r = 0; r < kRows; ++r) rows[r] = queries[r].vector;
  const int last = (span.end - 1) / kLanes * kLanes;
  const size_t end = size_t{1} * split.dim;
  for (int first = span.begin / kLanes * kLanes; first <= last; first += kColumns * kLanes) {
    // Columns past the end repeat the last one.
    const auto position = [&](int c) { return std::min(first + c * kLanes, last); };
    const T* columns[kColumns];
    Vec sums[kRows][kColumns];
    HWY_UNROLL(8)
    for (int c = 0; c < kColumns; ++c) {
      columns[c] = split.keys[position(c) / kPageTokens] + position(c) % kPageTokens;
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) sums[r][c] = hn::Zero(kFloats);
    }
    // Pages lie far apart, where the hardware cannot guess: fetch the next keys, and these values.
    constexpr int kPages = CeilDiv(kColumns * kLanes, kPageTokens);
    const T* ahead[2 * kPages];
    for (size_t p = 0; p < kPages; ++p) {
      const int page = first / kPageTokens + static_cast<int>(p);
      ahead[2 * p] = split.keys[std::min(page + kPages, last / kPageTokens)];
      ahead[2 * p + 1] = split.values[std::min(page, last / kPageTokens)];
    }
    for (size_t d = 0; d < end; ++d) {
      HWY_UNROLL(8)
      for (const T* tile : ahead) FetchFar(tile + d * kPageTokens);
      AddProducts(rows, d, columns, d * kPageTokens, sums);
    }
    HWY_UNROLL(8)
    for (int c = 0; c < kColumns; ++c) {
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) hn::Store(sums[r][c], kFloats, scores[r] + position(c));
    }
  }
}

// Adds weight * value to each row's partial, for each position of `span` in order.
template <typename T, int kRows>
HWY_NOINLINE void WeighTile(const Split<T>& split, const Scores* weights, Range span,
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
        // With few rows, memory sets the pace, and must not rest between the splits.
        HWY_UNROLL(8)
        for (size_t i = 0; kRows <= 4 && i < kColumns * kLanes; i += kLineBytes / sizeof(T))
          FetchFar(ahead + offset + i);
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

// Turns the scores in `visible` into weights, and writes their highest score and sum to `stats`.
// A position keeps its lane whatever the span, and masked lanes add exact zeros.
void Softmax(Range visible, float scale, float* scores, float* stats) {
  const int begin = visible.begin / kLanes * kLanes;
  const int end = RoundUp(visible.end, kLanes);
  std::fill(scores + begin, scores + visible.begin, kMinusInfinity);
  std::fill(scores + visible.end, scores + end, kMinusInfinity);
  const float highest = Highest(scores + begin, end - begin);
  stats[0] = highest * scale;
  stats[1] = Exponentiate(scores + begin, end - begin, highest, scale, scores + begin);
}

template <typename T>
void AttendTile(const Split<T>& split, int origin, std::span<const Query> queries, float scale,
                float* partials, size_t stride) {
  const int rows = static_cast<int>(queries.size());
  std::fill_n(partials, rows * stride, 0.0F);
  Range visible[kTileRows];
  Range any{kSplitTokens, 0};
  Range all{0, kSplitTokens};
  for (int r = 0; r < rows; ++r) {
    visible[r] = {std::clamp(queries[r].visible.begin - origin, 0, kSplitTokens),
                  std::clamp(queries[r].visible.end - origin, 0, kSplitTokens)};
    any = {std::min(any.begin, visible[r].begin), std::max(any.end, visible[r].end)};
    all = {std::max(all.begin, visible[r].begin), std::min(all.end, visible[r].end)};
  }
  if (any.size() <= 0) return;
  all.end = std::max(all.begin, all.end);

  HWY_ALIGN Scores scores[kTileRows];
  WithCount<kTileRows>(rows, [&](auto count) HWY_ATTR {
    ScoreTile<T, count()>(split, queries.data(), any, scores);
  });
  // A masked value may be NaN, so it cannot be weighed by zero. The positions that only some rows
  // see, before and after those that all see, are taken a row at a time.
  const auto weigh_alone = [&](int r, Range span) HWY_ATTR {
    if (span.size() > 0) WeighTile<T, 1>(split, scores + r, span, partials + r * stride, stride);
  };
  for (int r = 0; r < rows; ++r) {
    if (visible[r].size() == 0) continue;
    Softmax(visible[r], scale, scores[r], partials + r * stride + split.padded_dim);
    weigh_alone(r, {visible[r].begin, std::min(all.begin, visible[r].end)});
  }
  WithCount<kTileRows>(rows, [&](auto count) HWY_ATTR {
    WeighTile<T, count()>(split, scores, all, partials, stride);
  });
  for (int r = 0; r < rows; ++r) weigh_alone(r, {all.end, visible[r].end});
}

// Makes the key tile of a kK layer's page, whose first token is at `origin`. Tokens from `end` on
// have no angles. The dimensions that do not turn have their weights in the queries.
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

template <typename T>
void AttendSplitAs(const SplitWork& work, const SplitWork& next, float* partials, float* scratch) {
  const KvHead& kv = *work.kv;
  const std::span<const Query> queries = work.queries;
  const PagedKv& pool = *kv.pool;
  const int layer = kv.layer->index;
  const int origin = work.split * kSplitTokens;
  const int end = queries.back().visible.end;
  const int pages = std::min(kSplitPages, CeilDiv(end - origin, kPageTokens));
  Split<T> split{.dim = pool.shape().head_dim, .padded_dim = pool.padded_dim()};
  const int last_ahead = (next.queries.back().visible.end - 1) / kPageTokens;
  // A page behind the window may be another sequence's by now.
  for (int p = std::max(0, queries.front().visible.begin - origin) / kPageTokens; p < pages; ++p) {
    const int ahead = std::min(next.split * kSplitPages + p, last_ahead);
    split.next_keys[p] = pool.Tile<T>(next.kv->pages[ahead], layer, next.kv->head, 0);
    const uint32_t page = kv.pages[work.split * kSplitPages + p];
    split.keys[p] = split.values[p] = pool.Tile<T>(page, layer, kv.head, 0);
    if (pool.HasKeys(layer)) {
      split.values[p] = pool.Tile<T>(page, layer, kv.head, 1);
      continue;
    }
    T* keys = reinterpret_cast<T*>(scratch) + size_t{1} * p * kPageTokens * split.padded_dim;
    DeriveKeys(*kv.layer, split, split.values[p], origin + p * kPageTokens, end, keys);
    split.keys[p] = keys;
  }
  const size_t stride = PartialFloats(pool);
  const size_t tiles = CeilDiv<size_t>(queries.size(), kTileRows);
  for (size_t t = 0, first = 0; t < tiles; ++t) {
    const size_t rows = (queries.size() + t) / tiles;
    AttendTile(split, origin, queries.subspan(first, rows), kv.layer->scale,
               partials + first * stride, stride);
    first += rows;
  }
}

}  // namespace

void AttendAnySplit(const SplitWork& work, const SplitWork& next, float* partials, float* scratch) {
  WithType(work.kv->pool->shape().dtype, [&]<typename T>(T* /*type*/) HWY_ATTR {
    AttendSplitAs<T>(work, next, partials, scratch);
  });
}

void Merge(const PagedKv& pool, int queries, const float* later, float* running) {
  const int dim = pool.padded_dim();
  const int stride = PartialFloats(pool);
  for (int q = 0; q < queries; ++q, later += stride, running += stride) {
    if (later[dim + 1] == 0) continue;
    if (running[dim + 1] == 0) {
      std::copy_n(later, stride, running);
      continue;
    }
    const float highest = std::max(running[dim], later[dim]);
    const Vec keep = ExpOfNegative(hn::Set(kFloats, running[dim] - highest));
    const Vec take = ExpOfNegative(hn::Set(kFloats, later[dim] - highest));
    ForEachPart(dim, [&](auto part) HWY_ATTR {
      part.Store(hn::MulAdd(part.Load(running), keep, hn::Mul(part.Load(later), take)), running);
    });
    running[dim] = highest;
    running[dim + 1] = running[dim + 1] * hn::GetLane(keep) + later[dim + 1] * hn::GetLane(take);
  }
}

void Finish(const PagedKv& pool, std::span<const Query> queries, const float* partials) {
  for (const Query& query : queries) {
    const Vec inverse = hn::Set(kFloats, 1 / partials[pool.padded_dim() + 1]);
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

void MergePartials(const PagedKv& pool, int queries, const float* later, float* running) {
  HWY_DYNAMIC_DISPATCH(Merge)(pool, queries, later, running);
}

void FinishPartials(const PagedKv& pool, std::span<const Query> queries, const float* partials) {
  HWY_DYNAMIC_DISPATCH(Finish)(pool, queries, partials);
}

}  // namespace shardwell::cpu
#endif
