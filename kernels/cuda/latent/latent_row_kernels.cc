// The kernels of latent attention that work on each token alone. latent_params.h describes their
// launches.

#include "base/fp8.h"
#include "kernels/cuda/latent/latent_kernel.h"

namespace shardwell::cuda {
namespace {

template <typename T>
struct Norm : PlainKernel<LatentNormParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const auto row = static_cast<int>(GridThread() / kLanes);
    if (row >= p.in.rows) return;
    const int cols = p.in.cols;
    const T* in = RowOf<T>(p.in, row);
    // Returns the mean of term(value) over the row.
    const auto mean_of = [&](auto term) {
      float sum = 0;
      for (int at = Lane() * kOctet; at < cols; at += kLanes * kOctet) {
        const Octet values = LoadOctet(in + at, kOctet);
#pragma unroll
        for (const float value : values.at) sum += term(value);
      }
      return ReduceLanes(sum, kLanes, Sum()) / static_cast<float>(cols);
    };
    const bool has_bias = p.norm.bias != nullptr;
    const float mean = has_bias ? mean_of([](float x) { return x; }) : 0;
    const float variance = mean_of([mean](float x) { return (x - mean) * (x - mean); });
    const float scale = 1 / sqrtf(variance + p.norm.epsilon);
    for (int at = Lane() * kOctet; at < cols; at += kLanes * kOctet) {
      Octet values = LoadOctet(in + at, kOctet);
      const Octet weights = LoadOctet(p.norm.weight + at, kOctet);
      const Octet biases = has_bias ? LoadOctet(p.norm.bias + at, kOctet) : Octet{};
#pragma unroll
      for (int i = 0; i < kOctet; ++i)
        values.at[i] = fmaf((values.at[i] - mean) * scale, weights.at[i], biases.at[i]);
      StoreOctet(RowOf<T>(p.out, row) + at, kOctet, values);
    }
  }
};

template <typename T>
struct Rotate : PlainKernel<LatentRotateParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const int pairs = p.angles.cols / 2;
    const auto pair = static_cast<int>(GridThread() % pairs);
    const auto head = static_cast<int>(GridThread() / pairs % p.heads);
    const auto row = static_cast<int>(GridThread() / pairs / p.heads);
    if (row >= p.rows.rows) return;
    T* first =
        RowOf<T>(p.rows, row) + head * (p.rows.cols / p.heads) + (p.interleaved ? 2 * pair : pair);
    T* second = first + (p.interleaved ? 1 : pairs);
    const float x = Widen(*first);
    const float y = Widen(*second);
    const float* angle = RowOf<float>(p.angles, row) + pair;
    *first = Narrow<T>(x * angle[0] - y * angle[pairs]);
    *second = Narrow<T>(y * angle[0] + x * angle[pairs]);
  }
};

template <typename T>
struct Store : PlainKernel<LatentStoreParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const CachedRows& cache = p.work.cache;
    const auto [token, column] = OctetOfThread({.cols = p.first.cols + p.second.cols});
    if (token >= p.first.rows || p.work.batch.token_sequences[token] == kNoSequence) return;
    const bool is_first = column < p.first.cols;
    const int at = is_first ? column : column - p.first.cols;
    const T* from = (is_first ? RowOf<T>(p.first, token) : RowOf<T>(p.second, token)) + at;
    const uint32_t* pages = WrittenPagesOf(p.work.batch, token);
    const int position = p.work.batch.positions[token];
    std::byte* row = is_first ? cache.First(pages, position) : cache.Second(pages, position);
    if (cache.dtype != DType::kFp8) {
      Chunk chunk = *reinterpret_cast<const Chunk*>(from);
      if (p.moves_nans && is_first) ZeroNonFinite<T>(chunk);
      if (p.moves_nans && !is_first && FirstHasNonFinite(p, token, at)) chunk.words[0] = ~0U;
      reinterpret_cast<Chunk*>(row)[at / kOctet] = chunk;
      return;
    }
    const Octet values = LoadOctet(from, kOctet);
    uint64_t bytes = 0;
#pragma unroll
    for (int i = 0; i < kOctet; ++i)
      bytes |= uint64_t{RoundToFp8(values.at[i] / cache.scale)} << (8 * i);
    *reinterpret_cast<uint64_t*>(row + at) = bytes;
  }

  // The threads of a token's second row share out its first, and each starts at its own column.
  static DEVICE bool FirstHasNonFinite(const Params& p, int token, int column) {
    bool found = false;
    for (; column < p.first.cols; column += p.second.cols) {
      Chunk chunk = *reinterpret_cast<const Chunk*>(RowOf<T>(p.first, token) + column);
      found |= ZeroNonFinite<T>(chunk);
    }
    return found;
  }
};

template <typename T>
struct MultiplyHeads : PlainKernel<MultiplyHeadsParams> {
  static constexpr int kBlocks = 2;
  static constexpr int kTiles = kHeadProductOutputs / 8;

  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const int inputs = p.in.cols / p.heads;
    const int outputs = p.out.cols / p.heads;
    const int pieces = CeilDiv(outputs, kHeadProductOutputs);
    const int64_t warp = GridThread() / kLanes;
    const int first_output = static_cast<int>(warp % pieces) * kHeadProductOutputs;
    const int64_t head = warp / pieces % p.heads;
    const int first_row = static_cast<int>(warp / pieces / p.heads) * kHeadProductRows;
    if (first_row >= p.in.rows) return;
    // The weights' padding has the outputs past the last. Rows past the last repeat it.
    const T* weights[kTiles];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const int64_t output = head * p.padded_outputs + first_output + tile * 8 + Lane() / 4;
      weights[tile] = static_cast<const T*>(p.weights) + output * p.padded_inputs;
    }
    const int row = first_row + Lane() / 4;
    float sums[kTiles][4] = {};
    MultiplyRows<T>(RowOf<T>(p.in, Min(row, p.in.rows - 1)) + head * inputs,
                    RowOf<T>(p.in, Min(row + 8, p.in.rows - 1)) + head * inputs, weights, inputs,
                    sums);
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int output = first_output + i / 2 * 8 + Lane() % 4 * 2;
      const int half = i % 2;
      if (output >= outputs || row + 8 * half >= p.in.rows) continue;
      *reinterpret_cast<uint32_t*>(RowOf<T>(p.out, row + 8 * half) + head * outputs + output) =
          Pack<T>(sums[i / 2][2 * half], sums[i / 2][2 * half + 1]);
    }
  }
};

}  // namespace

void AddLatentRowKernels(KernelTable& table) {
  AddHalves<Norm>(table);
  AddHalves<Rotate>(table);
  AddHalves<Store>(table);
  AddHalves<MultiplyHeads>(table);
}

}  // namespace shardwell::cuda
