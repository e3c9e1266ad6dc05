// QK-norm, RoPE and the write to the pages, in one kernel.
#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {
namespace {

// A thread's part of a head: eight dimensions, and those that they pair with.
struct HeadPart {
  Octet x;
  Octet y;
};

// Where that part lies. Dimensions past twice the rotation's distance are paired up likewise.
struct Place {
  DEVICE Place(int lane, int dim, Rotation rotation) {
    const int rest = (lane - CeilDiv(rotation.distance, kOctet)) * kOctet;
    at = rest < 0 ? lane * kOctet : 2 * rotation.distance + rest;
    apart = rest < 0 ? rotation.distance : dim / 2 - rotation.distance;
    count = apart - (rest < 0 ? at : rest);
    turning = rotation.pairs - at;
  }

  template <typename T>
  DEVICE HeadPart Load(const T* head) const {
    return {LoadOctet(head + at, count), LoadOctet(head + apart + at, count)};
  }

  template <typename T>
  DEVICE void Store(T* head, const HeadPart& part) const {
    StoreOctet(head + at, count, part.x);
    StoreOctet(head + apart + at, count, part.y);
  }

  int at;
  int apart;
  int count;    // 0 or less for a thread that has none,
  int turning;  // and for one with none that turn.
};

DEVICE void Scale(HeadPart& part, float scale) {
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    part.x.at[i] *= scale;
    part.y.at[i] *= scale;
  }
}

// The pairs from `first` on.
DEVICE void Weigh(HeadPart& part, const HeadPart& weights, int first = 0) {
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    if (i < first) continue;
    part.x.at[i] *= weights.x.at[i];
    part.y.at[i] *= weights.y.at[i];
  }
}

DEVICE float Squares(const HeadPart& part) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    sum = fmaf(part.x.at[i], part.x.at[i], fmaf(part.y.at[i], part.y.at[i], sum));
  }
  return sum;
}

DEVICE void Rotate(HeadPart& part, const Place& place, const float* angles, int pairs) {
  const Octet cos = LoadOctet(angles + place.at, place.turning);
  const Octet sin = LoadOctet(angles + pairs + place.at, place.turning);
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    if (i >= place.turning) continue;
    const float x = part.x.at[i];
    const float y = part.y.at[i];
    part.x.at[i] = fmaf(x, cos.at[i], -y * sin.at[i]);
    part.y.at[i] = fmaf(y, cos.at[i], x * sin.at[i]);
  }
}

// Attention reads a value that is not finite as zero in the tiles that it masks, since a weight of
// zero would not hide it. So the key becomes NaN, which reaches exactly the rows that see it.
template <typename T>
DEVICE void MakeStorable(Octet& keys, Octet& values) {
  const auto saturate = [](float x) {
    return T::kDType == DType::kF16 && fabsf(x) > kLargestF16 ? copysignf(kLargestF16, x) : x;
  };
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    values.at[i] = saturate(values.at[i]);
    keys.at[i] = fmaf(values.at[i], 0, saturate(keys.at[i]));
  }
}

template <typename T>
struct RotateAndStore : PlainKernel<RotateParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const LayerPages& pages = p.pages;
    const int dim = pages.head_dim;
    const int lanes = pages.padded_dim / (2 * kOctet);
    const int64_t token_threads = (p.query_heads + pages.heads) * lanes;
    const auto token = static_cast<int>(GridThread() / token_threads);
    const int head = static_cast<int>(GridThread() - token * token_threads) / lanes;
    const bool real = token < p.batch.tokens;
    const int sequence = real ? p.batch.token_sequences[token] : kNoSequence;
    const bool is_query = head < p.query_heads;
    const bool two_tensors = pages.keys != pages.values;
    Place place(Lane() % lanes, dim, p.rotation);
    if (is_query ? !real : sequence == kNoSequence) place.count = 0;

    T* source = RowOf<T>(p.qkv, token) + head * dim;
    const auto norm_of = [&](const HeadPart& own) {
      return 1 /
             sqrtf(ReduceLanes(Squares(own), lanes, Sum()) / static_cast<float>(dim) + p.epsilon);
    };
    HeadPart part = place.Load(source);
    HeadPart values = two_tensors && !is_query ? place.Load(source + pages.heads * dim) : part;
    const float norm = norm_of(part);
    if (p.norms_values) Scale(values, norm_of(values));
    if (place.count <= 0) return;

    if (is_query || two_tensors) {
      if (const float* weights = is_query ? p.query_norm : p.key_norm; weights != nullptr) {
        Scale(part, norm);
        Weigh(part, place.Load(weights));
      }
      Rotate(part, place, RowOf<float>(p.angles, token), p.rotation.pairs);
    } else {
      part = values;
    }
    if (is_query) {
      // Where a kK layer's key does not turn, its weight may as well be on the query.
      if (!two_tensors && p.key_norm != nullptr) Weigh(part, place.Load(p.key_norm), place.turning);
      return place.Store(source, part);
    }
    MakeStorable<T>(part.x, values.x);
    MakeStorable<T>(part.y, values.y);
    const int position = p.batch.positions[token];
    const size_t page =
        p.batch.page_tables[sequence * p.batch.table_stride + position / kPageTokens];
    const size_t row =
        (page * pages.heads + (head - p.query_heads)) * kPageTokens + position % kPageTokens;
    place.Store(static_cast<T*>(pages.keys) + row * pages.padded_dim, part);
    if (two_tensors) place.Store(static_cast<T*>(pages.values) + row * pages.padded_dim, values);
  }
};

}  // namespace

void AddRotateKernels(KernelTable& table) { AddHalves<RotateAndStore>(table); }

}  // namespace shardwell::cuda
