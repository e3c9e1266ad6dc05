// The kernel that applies QK-norm and RoPE and writes keys and values to their pages.
#include "base/fp8.h"
#include "kernels/cuda/attention/attention_params.h"
#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {
namespace {

// A thread's part of a head: eight dimensions in `x`, and in `y` those that RoPE pairs them with.
struct HeadPart {
  Octet x;
  Octet y;
};

// Works like StoreOctet for a pool of FP8, which holds each element divided by `scale`.
DEVICE void StoreFp8Octet(uint8_t* to, int count, const Octet& octet, float scale) {
  uint64_t bytes = 0;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) bytes |= uint64_t{RoundToFp8(octet.at[i] / scale)} << (8 * i);
  if (count >= kOctet && reinterpret_cast<uintptr_t>(to) % sizeof(bytes) == 0) {
    *reinterpret_cast<uint64_t*>(to) = bytes;
    return;
  }
  for (int i = 0; i < Min(count, kOctet); ++i) to[i] = static_cast<uint8_t>(bytes >> (8 * i));
}

// Locates a thread's HeadPart in a head of `dim` dimensions. `lane` is the thread's index among
// those of the head. The first lanes take the first 2 * rotation.distance dimensions. The others
// take the remaining dimensions, which are never rotated, and pair their first half with their
// second.
struct PartLocation {
  DEVICE PartLocation(int lane, int dim, Rotation rotation) {
    const int rest = (lane - CeilDiv(rotation.distance, kOctet)) * kOctet;
    first_dim = rest < 0 ? lane * kOctet : 2 * rotation.distance + rest;
    pair_distance = rest < 0 ? rotation.distance : dim / 2 - rotation.distance;
    count = pair_distance - (rest < 0 ? first_dim : rest);
    rotated = rotation.pairs - first_dim;
  }

  template <typename T>
  DEVICE HeadPart Load(const T* head) const {
    return {LoadOctet(head + first_dim, count), LoadOctet(head + pair_distance + first_dim, count)};
  }

  template <typename T>
  DEVICE void Store(T* head, const HeadPart& part) const {
    StoreOctet(head + first_dim, count, part.x);
    StoreOctet(head + pair_distance + first_dim, count, part.y);
  }

  DEVICE void StoreFp8(uint8_t* head, const HeadPart& part, float scale) const {
    StoreFp8Octet(head + first_dim, count, part.x, scale);
    StoreFp8Octet(head + pair_distance + first_dim, count, part.y, scale);
  }

  int first_dim;      // The first dimension of `x`.
  int pair_distance;  // The distance from `x` to `y`.
  // The thread has this many pairs, and RoPE rotates this many of them. Zero or less means none,
  // and eight or more means all.
  int count;
  int rotated;
};

DEVICE void Scale(HeadPart& part, float scale) {
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    part.x.at[i] *= scale;
    part.y.at[i] *= scale;
  }
}

// Multiplies the part's pairs, from index `first` on, by a norm's weights.
DEVICE void ApplyNormWeights(HeadPart& part, const HeadPart& weights, int first = 0) {
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    if (i < first) continue;
    part.x.at[i] *= weights.x.at[i];
    part.y.at[i] *= weights.y.at[i];
  }
}

DEVICE float SumOfSquares(const HeadPart& part) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    sum = fmaf(part.x.at[i], part.x.at[i], fmaf(part.y.at[i], part.y.at[i], sum));
  }
  return sum;
}

// Applies RoPE. `angles` has the token's `pairs` cosines, and then as many sines.
DEVICE void Rotate(HeadPart& part, const PartLocation& place, const float* angles, int pairs) {
  const Octet cos = LoadOctet(angles + place.first_dim, place.rotated);
  const Octet sin = LoadOctet(angles + pairs + place.first_dim, place.rotated);
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    if (i >= place.rotated) continue;
    const float x = part.x.at[i];
    const float y = part.y.at[i];
    part.x.at[i] = fmaf(x, cos.at[i], -y * sin.at[i]);
    part.y.at[i] = fmaf(y, cos.at[i], x * sin.at[i]);
  }
}

// Clamps keys and values to float16's range if T is float16. Where a value is not finite, it makes
// the value zero and the key NaN. A weight of zero would not hide such a value from the rows that
// have it masked, and the NaN key reaches exactly the rows that see the token.
template <typename T>
DEVICE void MakeStorable(Octet& keys, Octet& values) {
  const auto saturate = [](float x) {
    return T::kDType == DType::kF16 && fabsf(x) > kMaxF16 ? copysignf(kMaxF16, x) : x;
  };
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    values.at[i] = saturate(values.at[i]);
    keys.at[i] = fmaf(values.at[i], 0, saturate(keys.at[i]));
    if (!(fabsf(values.at[i]) < INFINITY)) values.at[i] = 0;
  }
}

// The threads of a query head update it in place. Those of a KV head write its key and its value to
// the token's page. Under CacheLayout::kK, only the value is stored.
template <typename T>
struct RotateAndStore : PlainKernel<RotateParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const LayerPages& pages = p.pages;
    const int dim = pages.head_dim;
    const int lanes = pages.padded_dim / (2 * kOctet);
    const int64_t token_threads = (p.query_heads + pages.kv_heads) * lanes;
    const auto token = static_cast<int>(GridThread() / token_threads);
    const int head = static_cast<int>(GridThread() - token * token_threads) / lanes;
    const bool in_batch = token < p.batch.tokens;
    const int sequence = in_batch ? p.batch.token_sequences[token] : kNoSequence;
    const bool is_query = head < p.query_heads;
    const bool stores_keys = pages.keys != pages.values;
    PartLocation place(Lane() % lanes, dim, p.rotation);
    // A thread with nothing to write cannot return yet, since the whole warp must join the
    // shuffles.
    const bool writes = is_query ? in_batch : sequence != kNoSequence;
    if (!writes) place.count = 0;

    T* source = RowOf<T>(p.qkv, token) + head * dim;
    const auto inverse_rms = [&](const HeadPart& own) {
      return 1 / sqrtf(ReduceLanes(SumOfSquares(own), lanes, Sum()) / static_cast<float>(dim) +
                       p.epsilon);
    };
    HeadPart part = place.Load(source);
    HeadPart values = stores_keys && !is_query ? place.Load(source + pages.kv_heads * dim) : part;
    const float norm = inverse_rms(part);
    if (p.norms_values) Scale(values, inverse_rms(values));
    if (place.count <= 0) return;

    if (is_query || stores_keys) {
      if (const float* weights = is_query ? p.query_norm : p.key_norm; weights != nullptr) {
        Scale(part, norm);
        ApplyNormWeights(part, place.Load(weights));
      }
      Rotate(part, place, RowOf<float>(p.angles, token), p.rotation.pairs);
    } else {
      part = values;
    }
    if (is_query) {
      // Under CacheLayout::kK, attention applies the key norm's weights only to the rotated
      // dimensions. The other weights go on the query, which gives the same dot product.
      if (!stores_keys && p.key_norm != nullptr)
        ApplyNormWeights(part, place.Load(p.key_norm), place.rotated);
      place.Store(source, part);
      return;
    }
    StoreInPage(p, place, sequence, p.batch.positions[token], head - p.query_heads, part, values);
  }

  // Under CacheLayout::kK, `keys` must be the same as `values`.
  static DEVICE void StoreInPage(const Params& p, const PartLocation& place, int sequence,
                                 int position, int kv_head, HeadPart& keys, HeadPart& values) {
    const LayerPages& pages = p.pages;
    const bool stores_both = pages.keys != pages.values;
    const size_t page =
        p.batch.page_tables[sequence * p.batch.table_stride + position / kPageTokens];
    const size_t row = (page * pages.kv_heads + kv_head) * kPageTokens + position % kPageTokens;
    const size_t at = row * pages.padded_dim;
    if (pages.is_fp8) {
      place.StoreFp8(static_cast<uint8_t*>(pages.keys) + at, keys,
                     ScaleOfHead(p.key_scales, kv_head));
      if (!stores_both) return;
      place.StoreFp8(static_cast<uint8_t*>(pages.values) + at, values,
                     ScaleOfHead(p.value_scales, kv_head));
      return;
    }
    MakeStorable<T>(keys.x, values.x);
    MakeStorable<T>(keys.y, values.y);
    place.Store(static_cast<T*>(pages.keys) + at, keys);
    if (stores_both) place.Store(static_cast<T*>(pages.values) + at, values);
  }
};

}  // namespace

void AddRotateKernels(KernelTable& table) { AddHalves<RotateAndStore>(table); }

}  // namespace shardwell::cuda
