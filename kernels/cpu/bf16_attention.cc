// Attention's arithmetic with AVX-512's bfloat16 dot-product instruction. The queries and the
// softmax weights are rounded to bfloat16, as on a GPU, and all sums are float32. The instruction
// takes a pair of dimensions for a score, and a pair of positions for an output. The pool does not
// hold pairs, so they are made in registers. The file uses the words of attention_split-inl.h.
#include <algorithm>
#include <array>
#include <numbers>

#include "absl/log/log.h"
#include "kernels/cpu/attention_tile.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/bf16_attention.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/attention_split-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3_ZEN4

namespace {

// The number of bfloat16 values in a vector.
constexpr int kBf16Lanes = 2 * kLanes;
static_assert(kLanes == kPageTokens && kBf16Lanes == kBf16HeadGranule);

// One query, and one query's softmax weights over a split, as pairs of bfloat16.
using QueryPairs = int32_t[kMaxBf16HeadDim / 2];
using WeightPairs = int32_t[kSplitTokens / 2];

// Loads two dimensions of a page's keys, as a pair for each token.
template <typename T>
HWY_INLINE Bf16Vec LoadKeyPairs(const T* two_dimensions) {
  static constexpr std::array kOrder = [] {
    std::array<uint16_t, kBf16Lanes> order{};
    for (size_t i = 0; i < order.size(); ++i) order[i] = i / 2 + i % 2 * kPageTokens;
    return order;
  }();
  const hn::RebindToUnsigned<Bf16s> words;
  return hn::BitCast(kBf16s, hn::TableLookupLanes(hn::BitCast(words, LoadBf16s(two_dimensions)),
                                                  hn::SetTableIndices(words, kOrder.data())));
}

// Computes the dot product of each query with each key in `span`. It writes whole pages, so it also
// writes scores just outside `span`.
template <typename T, int kRows>
HWY_NOINLINE void ScoreTile(const Split<T>& split, const QueryPairs* queries, Range span,
                            Scores* scores) {
  constexpr int kPages = 4;
  constexpr size_t kStepElements = size_t{2} * kPageTokens;
  const int last = (span.end - 1) / kPageTokens;
  const size_t steps = split.dim / 2;
  const bool prefetches = !split.is_cached;
  for (int first = span.begin / kPageTokens; first <= last; first += kPages) {
    // A page past the end of the span repeats the last one.
    const auto page = [&](int p) { return std::min(first + p, last); };
    const T* keys[kPages];
    Vec sums[kRows][kPages];
    HWY_UNROLL(8)
    for (int p = 0; p < kPages; ++p) {
      keys[p] = split.keys[page(p)];
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) sums[r][p] = hn::Zero(kFloats);
    }
    for (size_t step = 0; step < steps; ++step) {
      const size_t at = step * kStepElements;
      // Pages lie too far apart for the hardware's prefetcher. So the loop prefetches the keys of
      // the next pages, and the values of these pages.
      if (prefetches) {
        HWY_UNROLL(8)
        for (int p = 0; p < kPages; ++p) {
          PrefetchToL2(split.keys[page(p + kPages)] + at);
          PrefetchToL2(split.values[page(p)] + at);
        }
      }
      Bf16Vec pairs[kPages];
      HWY_UNROLL(8)
      for (int p = 0; p < kPages; ++p) pairs[p] = LoadKeyPairs(keys[p] + at);
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) {
        HWY_UNROLL(8)
        for (int p = 0; p < kPages; ++p) {
          sums[r][p] = AddPairProducts(queries[r][step], pairs[p], sums[r][p]);
        }
      }
    }
    HWY_UNROLL(8)
    for (int p = 0; p < kPages; ++p) {
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) {
        hn::Store(sums[r][p], kFloats, scores[r] + page(p) * kPageTokens);
      }
    }
  }
}

// Returns 2 to the power x within 1e-4, which is a twentieth of bfloat16's rounding. It gives 0 for
// minus infinity, and keeps a NaN.
HWY_INLINE Vec CoarseExp2(Vec x) {
  const Vec fraction{_mm512_reduce_ps(x.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  Vec power = hn::MulAdd(fraction, hn::Set(kFloats, 0.0770671F), hn::Set(kFloats, 0.2276449F));
  power = hn::MulAdd(power, fraction, hn::Set(kFloats, 0.6951168F));
  power = hn::MulAdd(power, fraction, hn::Set(kFloats, 1));
  // This instruction multiplies by 2 to the power floor(x).
  return Vec{_mm512_scalef_ps(power.raw, x.raw)};
}

// Turns the scores in `visible` into unnormalized softmax weights. Writes the highest scaled score
// to stats[0], and the sum of the rounded weights to stats[1]. A position has the same lane
// whatever `visible` is, and masked lanes add exact zeros, so the bits depend only on the scores.
HWY_INLINE void Softmax(Range visible, float scale, float* scores, int32_t* weights, float* stats) {
  constexpr int32_t kPairOfOnes = 0x3F803F80;
  const int begin = visible.begin / kBf16Lanes * kBf16Lanes;
  const int end = RoundUp(visible.end, kBf16Lanes);
  std::fill(scores + begin, scores + visible.begin, kMinusInfinity);
  std::fill(scores + visible.end, scores + end, kMinusInfinity);
  const float highest = Highest(scores + begin, end - begin);
  const auto weigh = [&](int at) HWY_ATTR {
    const Vec shifted = hn::Sub(hn::Load(kFloats, scores + at), hn::Set(kFloats, highest));
    return CoarseExp2(hn::Mul(shifted, hn::Set(kFloats, scale * std::numbers::log2e_v<float>)));
  };
  Vec sum = hn::Zero(kFloats);
  for (int at = begin; at < end; at += kBf16Lanes) {
    const Bf16Vec pairs = hn::OrderedDemote2To(kBf16s, weigh(at), weigh(at + kLanes));
    StorePairs(pairs, weights + at / 2);
    sum = AddPairProducts(kPairOfOnes, pairs, sum);
  }
  stats[0] = highest * scale;
  stats[1] = hn::ReduceSum(kFloats, sum);
}

// Pairing two positions' values leaves each run of kBf16Lanes dimensions in this order: of every
// eight, the first four are in one vector and the last four in the next. The sums have the same
// order, until this function restores it.
HWY_INLINE void RestoreOrder(float* sums, int dims) {
  const __m512i first = _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11);
  const __m512i second = _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15);
  for (float* at = sums; at < sums + dims; at += kBf16Lanes) {
    const __m512i low = _mm512_loadu_si512(at);
    const __m512i high = _mm512_loadu_si512(at + kLanes);
    _mm512_storeu_si512(at, _mm512_permutex2var_epi64(low, first, high));
    _mm512_storeu_si512(at + kLanes, _mm512_permutex2var_epi64(low, second, high));
  }
}

// Adds weight * value to each query's partial, for each pair of positions of `span` in order.
// `stride` is the distance between the queries' partials. Only with one row may `span` hold half of
// a pair.
template <typename T, int kRows>
HWY_NOINLINE void AddWeightedValues(const Split<T>& split, const WeightPairs* weights, Range span,
                                    float* partials, size_t stride) {
  constexpr int kRuns = 2;  // Each run of dimensions takes two vectors of sums.
  const hn::RebindToUnsigned<Bf16s> words;
  const size_t row_stride = split.padded_dim;
  const bool prefetches = !split.is_cached;
  for (int first = 0; first < split.dim; first += kRuns * kBf16Lanes) {
    // A run past the end of the head repeats the last one.
    const size_t runs[kRuns] = {size_t{1} * first,
                                size_t{1} * std::min(first + kBf16Lanes, split.dim - kBf16Lanes)};
    const auto sums_at = [&](int r, int v) {
      return partials + r * stride + runs[v / 2] + v % 2 * kLanes;
    };
    Vec sums[kRows][2 * kRuns];
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      HWY_UNROLL(8)
      for (int v = 0; v < 2 * kRuns; ++v) sums[r][v] = hn::LoadU(kFloats, sums_at(r, v));
    }
    for (size_t at = span.begin / 2 * 2; at < span.end; at += 2) {
      const size_t offset = at % kPageTokens * row_stride;
      Bf16Vec pairs[2 * kRuns];
      HWY_UNROLL(8)
      for (int run = 0; run < kRuns; ++run) {
        const T* values = split.values[at / kPageTokens] + offset + runs[run];
        auto even = hn::BitCast(words, LoadBf16s(values));
        auto odd = hn::BitCast(words, LoadBf16s(values + row_stride));
        if (kRows == 1 && at < span.begin) even = hn::Zero(words);
        if (kRows == 1 && at + 1 == span.end) odd = hn::Zero(words);
        pairs[2 * run] = hn::BitCast(kBf16s, hn::InterleaveLower(words, even, odd));
        pairs[2 * run + 1] = hn::BitCast(kBf16s, hn::InterleaveUpper(words, even, odd));
        if (prefetches) {
          const T* ahead = split.next_keys[at / kPageTokens] + offset + runs[run];
          PrefetchToL2(ahead);
          PrefetchToL2(ahead + row_stride);
        }
      }
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) {
        HWY_UNROLL(8)
        for (int v = 0; v < 2 * kRuns; ++v) {
          sums[r][v] = AddPairProducts(weights[r][at / 2], pairs[v], sums[r][v]);
        }
      }
    }
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      HWY_UNROLL(8)
      for (int v = 0; v < 2 * kRuns; ++v) hn::StoreU(sums[r][v], kFloats, sums_at(r, v));
    }
  }
}

// The Tiles (see attention_split-inl.h) that multiply pairs of bfloat16.
struct Bf16Tiles {
  using Widened = hwy::bfloat16_t;

  template <typename T>
  static void Attend(const Split<T>& split, std::span<const Query> queries, const Visibility& seen,
                     float scale, float* partials, size_t stride) {
    const int rows = static_cast<int>(queries.size());
    HWY_ALIGN QueryPairs query_pairs[kTileRows];
    HWY_ALIGN Scores scores[kTileRows];
    HWY_ALIGN WeightPairs weights[kTileRows];
    for (int r = 0; r < rows; ++r) RoundToPairs(queries[r].vector, split.dim, query_pairs[r]);
    WithCount<kTileRows>(rows, [&](auto count) HWY_ATTR {
      ScoreTile<T, count()>(split, query_pairs, seen.by_any, scores);
    });
    const auto add_values_to_row = [&](int r, Range span) HWY_ATTR {
      if (span.size() > 0)
        AddWeightedValues<T, 1>(split, weights + r, span, partials + r * stride, stride);
    };
    for (int r = 0; r < rows; ++r) {
      if (seen.by_row[r].size() == 0) continue;
      Softmax(seen.by_row[r], scale, scores[r], weights[r],
              partials + r * stride + split.padded_dim);
      add_values_to_row(r, seen.Before(r));
    }
    WithCount<kTileRows>(rows, [&](auto count) HWY_ATTR {
      AddWeightedValues<T, count()>(split, weights, seen.by_all, partials, stride);
    });
    for (int r = 0; r < rows; ++r) {
      add_values_to_row(r, seen.After(r));
      RestoreOrder(partials + r * stride, split.dim);
    }
  }
};

}  // namespace

void AttendBf16(const SplitWork& work, const SplitWork& next, float* partials, float* scratch) {
  if (work.kv->pool->shape().dtype == DType::kFp8) {
    AttendFp8Split<Bf16Tiles>(work, next, partials, scratch);
  } else {
    AttendSplitAs<Bf16Tiles, hwy::bfloat16_t>(work, next, partials, scratch);
  }
}

#else

void AttendBf16(const SplitWork& /*work*/, const SplitWork& /*next*/, float* /*partials*/,
                float* /*scratch*/) {
  LOG(FATAL) << "this CPU has no fast bfloat16";
}

#endif

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(AttendBf16);

void AttendSplitInBf16(const SplitWork& work, const SplitWork& next, float* partials,
                       float* scratch) {
  HWY_DYNAMIC_DISPATCH(AttendBf16)(work, next, partials, scratch);
}

}  // namespace shardwell::cpu
#endif
