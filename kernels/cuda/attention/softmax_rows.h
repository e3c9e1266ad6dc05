// The arithmetic of attention: a warp's rows, taking in a few keys at each step.
//
// What happens to a row here depends on its query and those keys alone: not on its place in the
// strip, on how many rows the warp has, or on which of the dimensions it keeps. A step that a row
// cannot see leaves it unchanged. That gives a token the same bits as prefill, decode or verify.
#ifndef SHARDWELL_KERNELS_CUDA_ATTENTION_SOFTMAX_ROWS_H_
#define SHARDWELL_KERNELS_CUDA_ATTENTION_SOFTMAX_ROWS_H_

#include "kernels/cuda/attention/attention_params.h"
#include "kernels/cuda/runtime/swizzled.h"

namespace shardwell::cuda {

// The top score of a row that has seen nothing. It is finite, so differences from it are not NaN.
inline constexpr float kNoScore = -1e30F;

// Folds a later part of a row's context into the total of the earlier ones.
class Fold {
 public:
  DEVICE Fold(RowStats total, RowStats part)
      : top_(fmaxf(total.top, part.top)),
        keep_(Exp2(total.top - top_)),
        take_(Exp2(part.top - top_)),
        sum_((*this)(total.sum, part.sum)) {}

  DEVICE float operator()(float total, float part) const {
    return fmaf(part, take_, total * keep_);
  }
  DEVICE RowStats stats() const { return {top_, sum_}; }

 private:
  const float top_;
  const float keep_;
  const float take_;
  const float sum_;
};

// kBands bands of 16 rows, and kOwnDims of their output dimensions. A thread has two rows of each
// band, eight apart: its row r is in band r / 2.
template <typename T, int kDim, int kBands, int kOwnDims>
struct SoftmaxRows {
  using Layout = Swizzled<kDim>;
  // The keys of a step. With more, the scores and 128 sums would not fit a thread's registers.
  static constexpr int kKeys = kDim == 64 ? 64 : (kDim == 512 ? 16 : 32);
  static constexpr int kRows = 2 * kBands;
  // A thread has a pair of columns in each group of eight.
  static constexpr int kKeyGroups = kKeys / 8;
  static constexpr int kDimGroups = kOwnDims / 8;
  using Scores = float[kBands][kKeyGroups][4];

  // The place of the thread's row r among the warp's.
  static DEVICE int RowInWarp(int r) { return r * 8 + Lane() / 4; }

  template <int kGroups>
  static DEVICE float& Cell(float (&cells)[kBands][kGroups][4], int r, int column) {
    return cells[r / 2][column / 2][r % 2 * 2 + column % 2];
  }

  DEVICE void Clear() {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      stats[r] = {kNoScore, 0};
#pragma unroll
      for (int c = 0; c < 2 * kDimGroups; ++c) Cell(out, r, c) = 0;
    }
  }

  // `queries` is the warp's first row. `scores` starts at zero.
  static DEVICE void Score(uint32_t queries, uint32_t keys, Scores& scores) {
    queries = Layout::Address(queries, Lane() % 16, Lane() / 16);
    keys = Layout::Address(keys, Lane() / 16 * 8 + Lane() % 8, Lane() / 8 % 2);
#pragma unroll
    for (int chunk = 0; chunk < Layout::kChunks; chunk += 2) {
      uint32_t a[kBands][4];
#pragma unroll
      for (int m = 0; m < kBands; ++m) LoadMatrices(a[m], Layout::Step(queries, 16 * m, chunk));
#pragma unroll
      for (int n = 0; n < kKeyGroups; n += 2) {
        uint32_t b[4];
        LoadMatrices(b, Layout::Step(keys, 8 * n, chunk));
#pragma unroll
        for (int m = 0; m < kBands; ++m) {
          Mma<T>(scores[m][n], a[m], b[0], b[1]);
          Mma<T>(scores[m][n + 1], a[m], b[2], b[3]);
        }
      }
    }
  }

  // Row r sees the `window` keys up to the step's key number `last`.
  static DEVICE void Mask(Scores& scores, int r, int last, int window) {
#pragma unroll
    for (int c = 0; c < 2 * kKeyGroups; ++c) {
      const int age = last - (c / 2 * 8 + Lane() % 4 * 2 + c % 2);
      if (age < 0 || age >= window) Cell(scores, r, c) = -INFINITY;
    }
  }

  // Turns scores into weights, and rescales what the rows have so far to match.
  DEVICE void Weigh(Scores& scores, float scale) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float top = -INFINITY;
#pragma unroll
      for (int c = 0; c < 2 * kKeyGroups; ++c) top = fmaxf(top, Cell(scores, r, c));
      top = ReduceLanes(top, 4, [](float a, float b) { return fmaxf(a, b); });
      top = fmaxf(stats[r].top, top * scale);
      const float keep = Exp2(stats[r].top - top);
      float sum = stats[r].sum * keep;
#pragma unroll
      for (int c = 0; c < 2 * kDimGroups; ++c) Cell(out, r, c) *= keep;
#pragma unroll
      for (int c = 0; c < 2 * kKeyGroups; ++c) {
        float& cell = Cell(scores, r, c);
        cell = Exp2(fmaf(cell, scale, -top));
        sum += cell;
      }
      stats[r] = {top, sum};
    }
  }

  // Two groups of a product's columns are laid out just as the next product's left operand is.
  DEVICE void Accumulate(const Scores& weights, uint32_t values, int first_dim) {
    values = Layout::Address(values, Lane() % 16, first_dim / kOctet + Lane() / 16);
#pragma unroll
    for (int n = 0; n < kKeyGroups; n += 2) {
      uint32_t a[kBands][4];
#pragma unroll
      for (int i = 0; i < 4 * kBands; ++i) {
        const float (&cells)[4] = weights[i / 4][n + i % 4 / 2];
        a[i / 4][i % 4] = Pack<T>(cells[i % 2 * 2], cells[i % 2 * 2 + 1]);
      }
#pragma unroll
      for (int chunk = 0; chunk < kDimGroups; chunk += 2) {
        uint32_t b[4];
        LoadMatricesTransposed(b, Layout::Step(values, 8 * n, chunk));
#pragma unroll
        for (int m = 0; m < kBands; ++m) {
          Mma<T>(out[m][chunk], a[m], b[0], b[1]);
          Mma<T>(out[m][chunk + 1], a[m], b[2], b[3]);
        }
      }
    }
  }

  // Until now, each of a row's four threads has summed only its own columns.
  DEVICE void EndSplit() {
#pragma unroll
    for (RowStats& row : stats) row.sum = ReduceLanes(row.sum, 4, Sum());
  }

  // The registers have no room for a second set of rows, so earlier splits wait in global memory.
  // `carry` is the thread's first pair there.
  static DEVICE Pair& Carried(Pair* carry, int r, int i) {
    static_assert(2 * kRows * (kDimGroups + 1) * kAttentionThreads <= kCarryFloats);
    return carry[(r * (kDimGroups + 1) + i) * kAttentionThreads];
  }

  DEVICE void Park(Pair* carry) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Carried(carry, r, kDimGroups) = {stats[r].top, stats[r].sum};
#pragma unroll
      for (int i = 0; i < kDimGroups; ++i) {
        Carried(carry, r, i) = {Cell(out, r, 2 * i), Cell(out, r, 2 * i + 1)};
      }
    }
  }

  DEVICE void FoldParked(Pair* carry) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const Pair parked = Carried(carry, r, kDimGroups);
      const Fold fold({parked.low, parked.high}, stats[r]);
      stats[r] = fold.stats();
#pragma unroll
      for (int i = 0; i < kDimGroups; ++i) {
        const Pair total = Carried(carry, r, i);
        Cell(out, r, 2 * i) = fold(total.low, Cell(out, r, 2 * i));
        Cell(out, r, 2 * i + 1) = fold(total.high, Cell(out, r, 2 * i + 1));
      }
    }
  }

  float out[kBands][kDimGroups][4];
  RowStats stats[kRows];
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_ATTENTION_SOFTMAX_ROWS_H_
