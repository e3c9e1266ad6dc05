// QK-norm, RoPE and the write to the pages, in one kernel.
#include "kernels/cuda/device/kernel.h"

namespace shardwell::cuda {
namespace {

// A thread's part of a head: eight dimensions of its first half, and those that they pair with.
struct HeadPart {
  Octet x;
  Octet y;
};

// Where that part lies.
struct Place {
  int at;
  int half;
  int count;  // 0 or less for a thread that has none.

  template <typename T>
  DEVICE HeadPart Load(const T* head) const {
    return {LoadOctet(head + at, count), LoadOctet(head + half + at, count)};
  }

  template <typename T>
  DEVICE void Store(T* head, const HeadPart& part) const {
    StoreOctet(head + at, count, part.x);
    StoreOctet(head + half + at, count, part.y);
  }
};

DEVICE void Scale(HeadPart& part, float scale, const HeadPart& weights) {
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    part.x.at[i] = part.x.at[i] * scale * weights.x.at[i];
    part.y.at[i] = part.y.at[i] * scale * weights.y.at[i];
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

DEVICE void Rotate(HeadPart& part, const HeadPart& angles) {
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    const float x = part.x.at[i];
    const float y = part.y.at[i];
    part.x.at[i] = fmaf(x, angles.x.at[i], -y * angles.y.at[i]);
    part.y.at[i] = fmaf(y, angles.x.at[i], x * angles.y.at[i]);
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
    const int sequence = token < p.batch.tokens ? p.batch.token_sequences[token] : kNoSequence;
    const int at = Lane() % lanes * kOctet;
    const Place place{at, dim / 2, sequence == kNoSequence ? 0 : dim / 2 - at};

    T* source = RowOf<T>(p.qkv, token) + head * dim;
    HeadPart part = place.Load(source);
    const float squares = ReduceLanes(Squares(part), lanes, Sum());
    if (place.count <= 0) return;

    const bool is_query = head < p.query_heads;
    const bool two_tensors = pages.keys != pages.values;
    if (is_query || two_tensors) {
      if (const float* weights = is_query ? p.query_norm : p.key_norm; weights != nullptr) {
        Scale(part, 1 / sqrtf(squares / static_cast<float>(dim) + p.epsilon), place.Load(weights));
      }
      Rotate(part, place.Load(RowOf<float>(p.angles, token)));
    }
    if (is_query) return place.Store(source, part);

    HeadPart values = two_tensors ? place.Load(source + pages.heads * dim) : part;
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
