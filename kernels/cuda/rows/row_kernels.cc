// The element-wise and row-wise kernels: embedding, RoPE angles, RMS norm, the gated activation,
// operations on logits, and the kernels that collectives need. row_params.h and
// runtime/params.h describe their launches.
#include "kernels/cuda/rows/gating.h"
#include "kernels/cuda/rows/row_params.h"
#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {
namespace {

template <typename T>
struct Embed : PlainKernel<EmbedParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const TokenId token = p.tokens[BlockIndex()];
    const bool held = token >= p.held.begin && token < p.held.end;
    const T* row =
        static_cast<const T*>(p.table) + (held ? token - p.held.begin : 0) * p.table_stride;
    float* out = RowOf<float>(p.out, BlockIndex());
    for (int at = ThreadIndex() * kOctet; at < p.out.cols; at += kThreads * kOctet) {
      StoreOctet(out + at, p.out.cols - at, LoadOctet(row + at, held ? p.out.cols - at : 0));
    }
  }
};

struct Angles : PlainKernel<AnglesParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    constexpr double kTurnsPerRadian = 0.15915494309189535;
    const int half = p.out.cols / 2;
    float* out = RowOf<float>(p.out, BlockIndex());
    for (int i = ThreadIndex(); i < half; i += kThreads) {
      // The angle is a float, as in transformers. It is reduced to at most half a turn in double
      // precision.
      const float angle = static_cast<float>(p.positions[BlockIndex()]) * p.frequencies[i];
      const double turns = angle * kTurnsPerRadian;
      const Pair cos_sin = CosSinPi(static_cast<float>(2 * (turns - rint(turns))));
      out[i] = cos_sin.low * p.amplitude;
      out[half + i] = cos_sin.high * p.amplitude;
    }
  }
};

// The fused residual add and RMS norm. The first loop updates the residual and sums its squares,
// and the second writes the normalised row.
template <typename T>
struct AddAndNorm {
  using Params = NormParams;
  static constexpr int kThreads = 512;
  struct Shared {
    float sums[kThreads / kLanes];
  };

  // Returns 1 / RMS of a row, given each thread's sum of squares. All threads must call it.
  static DEVICE float InverseRms(const Params& p, float squares, Shared& shared) {
    squares = ReduceBlock(squares, shared.sums, Sum());
    return 1 / sqrtf(squares / static_cast<float>(p.out.cols) + p.step.epsilon);
  }

  // Returns 1 / RMS of the thread block's row of `delta`.
  static DEVICE float DeltaInverseRms(const Params& p, Shared& shared) {
    float squares = 0;
    for (int at = ThreadIndex() * kOctet; at < p.out.cols; at += kThreads * kOctet) {
      const Octet delta = LoadOctet(RowOf<T>(p.delta, BlockIndex()) + at, p.out.cols - at);
#pragma unroll
      for (const float value : delta.at) squares = fmaf(value, value, squares);
    }
    return InverseRms(p, squares, shared);
  }

  static DEVICE void Run(const Params& p, Shared& shared) {
    const NormOptions& step = p.step;
    const int cols = p.out.cols;
    const int first = ThreadIndex() * kOctet;
    float* residual = RowOf<float>(p.residual, BlockIndex());
    // A thread keeps its first octet in registers between the loops, and loads that octet's weights
    // early. That covers a row of up to 4,096 elements; the rest of a longer row is read again.
    Octet values{};
    Octet weights = LoadOctet(step.weight + first, cols - first);
    const float delta_scale = step.delta_weight != nullptr ? DeltaInverseRms(p, shared) : 1;
    float squares = 0;
    for (int at = first; at < cols; at += kThreads * kOctet) {
      Octet sum = LoadOctet(residual + at, step.replaces_residual ? 0 : cols - at);
      Octet delta = LoadOctet(RowOf<T>(p.delta, BlockIndex()) + at, p.delta.cols - at);
      if (step.delta_weight != nullptr) {
        const Octet delta_weights = LoadOctet(step.delta_weight + at, cols - at);
#pragma unroll
        for (int i = 0; i < kOctet; ++i)
          delta.at[i] = delta.at[i] * delta_scale * delta_weights.at[i];
      }
#pragma unroll
      for (int i = 0; i < kOctet; ++i) {
        sum.at[i] = (sum.at[i] + delta.at[i]) * step.scale;
        squares = fmaf(sum.at[i], sum.at[i], squares);
      }
      StoreOctet(residual + at, cols - at, sum);
      if (at == first) values = sum;
    }
    const float scale = InverseRms(p, squares, shared);
    for (int at = first; at < cols; at += kThreads * kOctet) {
      if (at != first) {
        values = LoadOctet(residual + at, cols - at);
        weights = LoadOctet(step.weight + at, cols - at);
      }
#pragma unroll
      for (int i = 0; i < kOctet; ++i) values.at[i] = values.at[i] * scale * weights.at[i];
      StoreOctet(RowOf<T>(p.out, BlockIndex()) + at, cols - at, values);
    }
  }
};

template <typename T>
struct Gate : PlainKernel<GateParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const int cols = p.out.cols;
    const auto [row, at] = OctetOfThread(p.out);
    if (row >= p.out.rows) return;
    const Gating& gating = p.gating;
    // The two octets are the gates and the ups, or else four pairs of them each.
    const int count = gating.interleaved ? 2 * (cols - at) : cols - at;
    const T* from = RowOf<T>(p.gate_up, row) + (gating.interleaved ? 2 * at : at);
    const Octet octets[] = {LoadOctet(from, count), gating.interleaved
                                                        ? LoadOctet(from + kOctet, count - kOctet)
                                                        : LoadOctet(from + cols, count)};
    Octet gate;
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      const float x = gating.interleaved ? octets[i / 4].at[i % 4 * 2] : octets[0].at[i];
      const float up = gating.interleaved ? octets[i / 4].at[i % 4 * 2 + 1] : octets[1].at[i];
      gate.at[i] = ApplyGate(gating, x, up);
    }
    StoreOctet(RowOf<T>(p.out, row) + at, cols - at, gate);
  }
};

template <typename T>
struct MultiplyBySigmoid : PlainKernel<SigmoidGateParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const auto [row, at] = OctetOfThread(p.values);
    if (row >= p.values.rows) return;
    const int count = p.values.cols - at;
    Octet logits;
    if (p.logits.dtype == DType::kF32) {
#pragma unroll
      for (float& logit : logits.at) logit = *RowOf<float>(p.logits, row);
    } else {
      logits = LoadOctet(RowOf<T>(p.logits, row) + at, count);
    }
    Octet values = LoadOctet(RowOf<T>(p.values, row) + at, count);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) values.at[i] *= Sigmoid(logits.at[i]);
    StoreOctet(RowOf<T>(p.values, row) + at, count, values);
  }
};

struct CapLogits : PlainKernel<CapParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const auto [row, at] = OctetOfThread(p.logits);
    if (row >= p.logits.rows) return;
    float* address = RowOf<float>(p.logits, row) + at;
    Octet logits = LoadOctet(address, p.logits.cols - at);
#pragma unroll
    for (float& logit : logits.at) logit = p.cap * tanhf(logit / p.cap);
    StoreOctet(address, p.logits.cols - at, logits);
  }
};

struct SpreadLogits : PlainKernel<SpreadParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const auto [row, at] = OctetOfThread(p.out);
    if (row >= p.out.rows) return;
    Octet logits;
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      const int column = at + i < p.out.cols ? p.columns[at + i] : -1;
      logits.at[i] = column >= 0 ? RowOf<float>(p.in, row)[column] : kAbsentLogit;
    }
    StoreOctet(RowOf<float>(p.out, row) + at, p.out.cols - at, logits);
  }
};

template <typename T>
struct SumParts : PlainKernel<SumParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const auto at = static_cast<int>(GridThread()) * kOctet;
    if (at >= p.count) return;
    const T* part = static_cast<const T*>(p.from) + at;
    Octet sum = LoadOctet(part, p.count - at);
    for (int rank = 1; rank < p.parts; ++rank) {
      part += p.count;
      const Octet term = LoadOctet(part, p.count - at);
#pragma unroll
      for (int i = 0; i < kOctet; ++i) sum.at[i] += term.at[i];
    }
    StoreOctet(static_cast<T*>(p.out) + at, p.count - at, sum);
  }
};

template <typename T>
struct JoinShares : PlainKernel<JoinSharesParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const auto [row, at] = OctetOfThread(p.gathered);
    if (row >= p.gathered.rows) return;
    const Range share = p.columns.Of(row / p.out.rows);
    const int count = share.size() - at;
    StoreOctet(RowOf<T>(p.out, row % p.out.rows) + share.begin + at, count,
               LoadOctet(RowOf<T>(p.gathered, row) + at, count));
  }
};

template <typename T>
struct ClearOtherExperts : PlainKernel<ClearOtherExpertsParams> {
  static DEVICE void Run(const Params& p, Shared& /*shared*/) {
    const auto [choice, at] = OctetOfThread(p.rows);
    if (choice >= p.rows.rows || p.routes.Holds(p.routes.choices[choice])) return;
    StoreOctet(RowOf<T>(p.rows, p.routes.choice_rows[choice]) + at, p.rows.cols - at, Octet{});
  }
};

}  // namespace

void AddRowKernels(KernelTable& table) {
  AddHalves<Embed>(table);
  Add<Angles>(table);
  AddHalves<AddAndNorm>(table);
  AddHalves<Gate>(table);
  AddHalves<MultiplyBySigmoid>(table);
  Add<CapLogits>(table);
  Add<SpreadLogits>(table);
  AddHalves<SumParts>(table);
  Add<SumParts<float>>(table, "/float32");
  AddHalves<JoinShares>(table);
  Add<JoinShares<float>>(table, "/float32");
  AddHalves<ClearOtherExperts>(table);
}

}  // namespace shardwell::cuda
