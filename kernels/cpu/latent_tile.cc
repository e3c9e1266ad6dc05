// Highway compiles the first half of this file once for each instruction set.
#include "kernels/cpu/latent_tile.h"

#include <algorithm>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/latent_tile.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/fp8-inl.h"
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {
namespace {

// A product keeps this many rows of one or two vectors in registers.
constexpr size_t kRows = kRegisters * 3 / 8;
// A query takes its keys this many at a time, counted from its first.
constexpr int kTileKeys = 48;
static_assert(kTileKeys % kRows == 0);

// A matrix whose elements are each broadcast to all lanes.
struct Scalars {
  const float* data;
  size_t row_stride;
  size_t step_stride;
};

// For kRows rows, adds to out[row] the sum over `steps` steps of a[row][step] * b[step], in order.
// A row of `b` or of `out` is kVectors vectors. Unless `accumulate` is true, `out` starts at zero.
template <size_t kVectors>
HWY_NOINLINE void MultiplyRows(Scalars a, const float* b, size_t steps, bool accumulate,
                               float* out) {
  Vec sums[kRows * kVectors];
#pragma GCC unroll 24
  for (size_t i = 0; i < kRows * kVectors; ++i) {
    sums[i] = accumulate ? hn::Load(kFloats, out + i * kLanes) : hn::Zero(kFloats);
  }
  for (size_t step = 0; step < steps; ++step, a.data += a.step_stride, b += kVectors * kLanes) {
#pragma GCC unroll 12
    for (size_t row = 0; row < kRows; ++row) {
      const Vec scalar = hn::Set(kFloats, a.data[row * a.row_stride]);
#pragma GCC unroll 2
      for (size_t v = 0; v < kVectors; ++v) {
        Vec& sum = sums[row * kVectors + v];
        sum = hn::MulAdd(scalar, hn::Load(kFloats, b + v * kLanes), sum);
      }
    }
  }
#pragma GCC unroll 24
  for (size_t i = 0; i < kRows * kVectors; ++i) hn::Store(sums[i], kFloats, out + i * kLanes);
}

// Multiplies `rows` rows, rounded up to kRows, where a row of `b` has `width` lanes.
void Multiply(Scalars a, size_t rows, const float* b, size_t width, size_t steps, bool accumulate,
              float* out) {
  const auto multiply = width == kLanes ? MultiplyRows<1> : MultiplyRows<2>;
  for (size_t row = 0; row < rows; row += kRows, a.data += kRows * a.row_stride) {
    multiply(a, b, steps, accumulate, out + row * width);
  }
}

// Writes `size` stored elements as floats, and may write up to a vector more. FP8 numbers come out
// divided by kFp8Unit.
void WidenRow(DType dtype, const std::byte* from, int size, float* to) {
  const auto widen = [&]<typename T>(T* /*type*/) HWY_ATTR {
    const auto* stored = reinterpret_cast<const T*>(from);
    int at = 0;
    for (; at + kLanes <= size; at += kLanes) hn::StoreU(LoadStored(stored + at), kFloats, to + at);
    if (at == size) return;
    T tail[kLanes] = {};
    std::copy(stored + at, stored + size, tail);
    hn::StoreU(LoadStored(tail), kFloats, to + at);
  };
  if (dtype == DType::kFp8) return widen(static_cast<Fp8Bits*>(nullptr));
  WithType(dtype, widen);
}

void PrefetchRow(const std::byte* row, int bytes) {
  for (int at = 0; at < bytes; at += kCacheLineBytes) PrefetchToL2(row + at);
}

// Returns the distance between keys of `dims` dimensions in a tile. It leaves room for what
// WidenRow writes and Multiply reads past a key's end, and is an odd number of cache lines.
size_t KeyStride(int dims) { return RoundUp(dims + 16, 16) | 16; }

// Copies `dims` dimensions of each of `heads` from a token's row to the lanes of `out`.
void SpreadOverLanes(const float* row, Range heads, size_t dims, size_t width, float* out) {
  for (size_t d = 0; d < dims; ++d) {
    for (size_t lane = 0; lane < width; ++lane) {
      out[d * width + lane] = lane < heads.size() ? row[(heads.begin + lane) * dims + d] : 0;
    }
  }
}

// The running softmax of one vector of heads.
struct Softmax {
  Vec highest;
  Vec sum;
};

// Turns a tile's scores into weights, and rescales the outputs so far to go with them. The lanes of
// one key's scores, and of one dimension's outputs, are `width` apart.
HWY_INLINE void Weigh(Softmax& softmax, float scale, size_t width, float* scores, size_t keys,
                      float* outputs, size_t dims) {
  Vec highest = softmax.highest;
  for (size_t k = 0; k < keys; ++k)
    highest = hn::Max(highest, hn::Load(kFloats, scores + k * width));
  const auto weight_of = [&](Vec score) HWY_ATTR {
    const Vec shifted = hn::Mul(hn::Sub(score, highest), hn::Set(kFloats, scale));
    return hn::IfThenElse(hn::IsNaN(shifted), shifted, ExpOfNegative(shifted));
  };
  const Vec rescale = weight_of(softmax.highest);
  Vec sum = hn::Mul(softmax.sum, rescale);
  for (size_t k = 0; k < keys; ++k) {
    const Vec weight = weight_of(hn::Load(kFloats, scores + k * width));
    hn::Store(weight, kFloats, scores + k * width);
    sum = hn::Add(sum, weight);
  }
  softmax = {highest, sum};
  for (size_t d = 0; d < dims; ++d) {
    hn::Store(hn::Mul(hn::Load(kFloats, outputs + d * width), rescale), kFloats,
              outputs + d * width);
  }
}

// Widens a tile of the token's keys, and prefetches the next tile's.
void LoadLatents(const LatentToken& token, const int32_t* chosen, Range tile, size_t stride,
                 float* keys) {
  const auto& [shape, cache, pages, position] = token;
  for (int key = tile.begin; key < tile.end; ++key, keys += stride) {
    if (key + kTileKeys < shape.KeyCount(position)) {
      const int next = shape.KeyPosition(position, chosen, key + kTileKeys);
      PrefetchRow(cache.First(pages, next), shape.latent_dim * cache.element_bytes);
      PrefetchRow(cache.Second(pages, next), shape.rope_dim * cache.element_bytes);
    }
    const int at = shape.KeyPosition(position, chosen, key);
    WidenRow(cache.dtype, cache.First(pages, at), shape.latent_dim, keys);
    WidenRow(cache.dtype, cache.Second(pages, at), shape.rope_dim, keys + shape.latent_dim);
  }
}

}  // namespace

int VectorLanes() { return kLanes; }

void Attend(const LatentToken& token, Range heads, const int32_t* chosen, const float* rotated,
            float* queries, LatentScratch& scratch) {
  const LatentShape& shape = token.shape;
  const size_t width = RoundUp(heads.size(), kLanes);
  const size_t latent_dim = shape.latent_dim;
  const int dims = shape.latent_dim + shape.rope_dim;
  const size_t stride = KeyStride(dims);
  scratch.queries.resize(dims * width);
  scratch.outputs.assign(RoundUp(latent_dim, kRows) * width, 0.0F);
  scratch.scores.resize(kTileKeys * width);
  scratch.keys.resize(kTileKeys * stride);
  SpreadOverLanes(queries, heads, latent_dim, width, scratch.queries.data());
  SpreadOverLanes(rotated, heads, shape.rope_dim, width,
                  scratch.queries.data() + latent_dim * width);

  const float unit = token.cache.scale * (token.cache.dtype == DType::kFp8 ? kFp8Unit : 1);
  const Softmax empty{hn::Set(kFloats, kMinusInfinity), hn::Zero(kFloats)};
  Softmax softmaxes[] = {empty, empty};
  const int count = shape.KeyCount(token.position);
  for (int first = 0; first < count; first += kTileKeys) {
    const Range tile{first, std::min(first + kTileKeys, count)};
    LoadLatents(token, chosen, tile, stride, scratch.keys.data());
    Multiply({scratch.keys.data(), stride, 1}, tile.size(), scratch.queries.data(), width, dims,
             /*accumulate=*/false, scratch.scores.data());
    for (size_t lane = 0; lane < width; lane += kLanes) {
      Weigh(softmaxes[lane / kLanes], shape.scale * unit, width, &scratch.scores[lane], tile.size(),
            &scratch.outputs[lane], latent_dim);
    }
    Multiply({scratch.keys.data(), 1, stride}, latent_dim, scratch.scores.data(), width,
             tile.size(),
             /*accumulate=*/true, scratch.outputs.data());
  }
  for (size_t lane = 0; lane < heads.size(); ++lane) {
    const float factor =
        count > 0 ? unit / hn::ExtractLane(softmaxes[lane / kLanes].sum, lane % kLanes) : 0;
    float* out = queries + (heads.begin + lane) * latent_dim;
    for (size_t d = 0; d < latent_dim; ++d) out[d] = scratch.outputs[d * width + lane] * factor;
  }
}

// Every rank has all of the indexer's heads, so their sum may cross lanes.
void Score(const LatentToken& token, Range groups, const float* queries, const float* weights,
           uint32_t* orders, LatentScratch& scratch) {
  const auto& [shape, cache, pages, position] = token;
  constexpr size_t kWidth = size_t{2} * kLanes;
  const size_t dims = shape.index_dim;
  const size_t stride = KeyStride(shape.index_dim);
  const int heads = shape.index_heads;
  scratch.queries.resize(RoundUp<size_t>(heads, kWidth) * dims);
  scratch.scores.resize(kRows * kWidth);
  scratch.keys.resize(kRows * stride);
  scratch.outputs.assign(RoundUp<size_t>(heads, kWidth), 0.0F);
  std::copy_n(weights, heads, scratch.outputs.begin());
  for (int head = 0; head < heads; head += kWidth) {
    SpreadOverLanes(queries, {head, std::min<int>(head + kWidth, heads)}, dims, kWidth,
                    &scratch.queries[head * dims]);
  }
  for (int first = groups.begin; first < groups.end; first += kRows) {
    const int count = std::min<int>(kRows, groups.end - first);
    for (int i = 0; i < count; ++i) {
      const int next = shape.EndOfGroup(std::min(first + i + kTileKeys, groups.end - 1));
      PrefetchRow(cache.First(pages, next), shape.index_dim * cache.element_bytes);
      WidenRow(cache.dtype, cache.First(pages, shape.EndOfGroup(first + i)), shape.index_dim,
               &scratch.keys[i * stride]);
    }
    Vec sums[kRows];
    for (Vec& sum : sums) sum = hn::Zero(kFloats);
    for (int head = 0; head < heads; head += kWidth) {
      MultiplyRows<2>({scratch.keys.data(), stride, 1}, &scratch.queries[head * dims], dims,
                      /*accumulate=*/false, scratch.scores.data());
      for (size_t at = 0; at < kRows * kWidth; at += kLanes) {
        sums[at / kWidth] =
            hn::MulAdd(hn::ZeroIfNegative(hn::Load(kFloats, &scratch.scores[at])),
                       hn::Load(kFloats, &scratch.outputs[head + at % kWidth]), sums[at / kWidth]);
      }
    }
    for (int i = 0; i < count; ++i)
      orders[first + i] = OrderOfScore(hn::ReduceSum(kFloats, sums[i]));
  }
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(VectorLanes);
HWY_EXPORT(Attend);
HWY_EXPORT(Score);

int HeadsInVector() { return HWY_DYNAMIC_DISPATCH(VectorLanes)(); }

void AttendLatents(const LatentToken& token, Range heads, const int32_t* chosen,
                   const float* rotated, float* queries, LatentScratch& scratch) {
  HWY_DYNAMIC_DISPATCH(Attend)(token, heads, chosen, rotated, queries, scratch);
}

void ScoreGroups(const LatentToken& token, Range groups, const float* queries, const float* weights,
                 uint32_t* orders, LatentScratch& scratch) {
  HWY_DYNAMIC_DISPATCH(Score)(token, groups, queries, weights, orders, scratch);
}

}  // namespace shardwell::cpu
#endif
