// The kernels for quantised weights that multiply nothing. One looks up embeddings, one puts
// activations in a matrix's input order, and one rounds them to FP8.
#include "base/fp8.h"
#include "kernels/cuda/gemm/strips.h"

namespace shardwell::cuda {
namespace {

template <typename V>
struct QuantizedEmbed : PlainKernel<QuantizedEmbedParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const TokenId token = p.tokens[BlockIndex()];
    float* out = RowOf<float>(p.out, BlockIndex());
    if (token < p.held.begin || token >= p.held.end) {
      for (int column = ThreadIndex(); column < p.out.cols; column += kThreads) out[column] = 0;
    } else if (V::kGrouped && p.table.layout.span == kStepInputs) {
      Decode<kStepInputs>(p.table, token - p.held.begin, p.out.cols, out);
    } else {
      Decode<V::kWidestSpan>(p.table, token - p.held.begin, p.out.cols, out);
    }
  }

  // Writes a row's first `columns` weights. A thread takes what one lane of a GEMM kernel would
  // have of a part, which is consecutive inputs.
  template <int kSpan>
  static DEVICE void Decode(const QuantizedWeights& table, int row, int columns, float* out) {
    using Part = WidenedPart<Bf16, V, kSpan>;
    const StripLayout& layout = table.layout;
    const Chunk* strip = StripAt(table, row / kStripOutputs);
    const float row_scale = table.row_scales[row];
    const int lane = row % 8 * 4 + ThreadIndex() % 4;
    for (int part = ThreadIndex() / 4; part < layout.runs * Part::kPerRun; part += kThreads / 4) {
      Part weights;
      weights.ReadGroup(layout, RecordsAt(table, row / kStripOutputs), part, lane);
      weights.ReadStoredValues(layout, strip, part, lane);
      const int first = QuadOf(kSpan, part * PartSteps(kSpan), lane % 4) * kQuadInputs;
#pragma unroll
      for (int i = 0; i < Part::kInputs / 4; ++i) {
        if (first + i >= columns) break;
        out[first + i] = weights.Weight(i, row % kStripOutputs >= 8) * row_scale;
      }
    }
  }
};

// This only moves bits, so it serves both 16-bit types.
struct ReorderInputs : PlainKernel<ReorderInputsParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const auto [row, column] = OctetOfThread(p.out);
    if (row >= p.out.rows) return;
    const int32_t* order = p.orders + column;
    int in_row = row;
    if (p.tiles != nullptr) {
      const ExpertTile tile = p.tiles[row / p.tile_rows];
      if (row % p.tile_rows >= tile.rows) return;
      order += int64_t{tile.expert} * p.out.cols;
      in_row = tile.first_row + row % p.tile_rows;
    }
    const Chunk inputs[] = {reinterpret_cast<const Chunk*>(order)[0],
                            reinterpret_cast<const Chunk*>(order)[1]};
    const uint16_t* in = RowOf<uint16_t>(p.in, in_row);
    Chunk octet = {};
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      const auto input = static_cast<int32_t>(inputs[i / 4].words[i % 4]);
      if (input != kNoInput) octet.words[i / 2] |= uint32_t{in[input]} << (i % 2 * 16);
    }
    *reinterpret_cast<Chunk*>(RowOf<uint16_t>(p.out, row) + column) = octet;
  }
};

template <typename T>
struct QuantizeRows {
  using Params = QuantizeRowsParams;
  static constexpr int kThreads = kPlainThreads;
  struct Shared {
    float by_warp[kThreads / kLanes];
    Range expert_rows;
  };

  static DEVICE void Run(const Params& p, Shared& shared) {
    // This keeps the scale of a row of zeros, and its inverse, finite.
    constexpr float kLeastMagnitude = 0x1p-100F;
    const int row = BlockIndex();
    const T* in = RowOf<T>(p.in, p.row_tokens != nullptr ? p.row_tokens[row] : row);
    const int inputs = static_cast<int>(p.out.stride);
    const Range peers = RowsOfExpert(p, row, shared);
    float* scales = p.scales + peers.begin * (inputs / kScaleBlock) + (row - peers.begin);
    float row_largest = 0;
    if (!p.by_blocks) {
      for (int at = ThreadIndex() * kOctet; at < p.in.cols; at += kThreads * kOctet) {
        row_largest = fmaxf(row_largest, Largest(LoadOctet(in + at, p.in.cols - at)));
      }
      row_largest = ReduceBlock(row_largest, shared.by_warp, Highest());
    }
    // Every thread makes each round, since the whole warp must join the shuffles.
    for (int first = 0; first < inputs; first += kThreads * kOctet) {
      const int at = first + ThreadIndex() * kOctet;
      const Octet values = LoadOctet(in + at, p.in.cols - at);
      const float largest =
          p.by_blocks ? ReduceLanes(Largest(values), kScaleBlock / kOctet, Highest()) : row_largest;
      const float scale = fmaxf(largest, kLeastMagnitude) / kMaxFp8;
      if (at >= inputs) continue;
      if (p.by_blocks ? at % kScaleBlock == 0 : at == 0) {
        scales[at / kScaleBlock * (peers.end - peers.begin)] = scale;
      }
      const float inverse = 1 / scale;
      uint64_t bytes = 0;
#pragma unroll
      for (int i = 0; i < kOctet; ++i) {
        bytes |= uint64_t{RoundToFp8(values.at[i] * inverse)} << (8 * PlaceInQuad(i));
      }
      *reinterpret_cast<uint64_t*>(RowOf<uint8_t>(p.out, row) + at) = bytes;
    }
  }

  // Returns the rows of the expert that has `row`. All threads must call it.
  static DEVICE Range RowsOfExpert(const Params& p, int row, Shared& shared) {
    if (p.experts == 0) return {0, p.out.rows};
    for (int expert = ThreadIndex(); expert < p.experts; expert += kThreads) {
      const Range rows{p.starts[expert], p.starts[expert + 1]};
      if (rows.begin <= row && row < rows.end) shared.expert_rows = rows;
    }
    SyncBlock();
    return shared.expert_rows;
  }

  // Returns the largest magnitude. It passes over a NaN, which FP8 can hold.
  static DEVICE float Largest(const Octet& values) {
    float largest = 0;
#pragma unroll
    for (const float value : values.at) largest = fmaxf(largest, fabsf(value));
    return largest;
  }
};

}  // namespace

void AddQuantizedRowKernels(KernelTable& table) {
  ForEachVariant([&](auto variant, const std::string& name) {
    Add<QuantizedEmbed<decltype(variant)>>(table, name);
  });
  Add<ReorderInputs>(table);
  AddHalves<QuantizeRows>(table);
}

}  // namespace shardwell::cuda
