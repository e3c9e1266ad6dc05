// The reference backend's matrices and row operations. Its mixers, its LoRA and its sampler
// have files of their own.
#include "kernels/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/host_backend.h"
#include "kernels/reference/reference_attention.h"
#include "kernels/reference/reference_delta_net.h"
#include "kernels/reference/reference_latent_attention.h"
#include "kernels/reference/reference_lora.h"
#include "kernels/reference/reference_math.h"
#include "kernels/reference/reference_sampler.h"

namespace shardwell {
namespace {

using reference::Dot;
using reference::RmsNorm;
using reference::Sigmoid;

// A matrix widened to float. `weights` is [outputs, inputs] by rows, and `bias` is zeros if the
// source has none.
struct ReferenceMatrix final : Matrix {
  std::vector<float> weights;
  std::vector<float> bias;
};

// Reads the whole matrix, and widens its weights to float.
absl::Status ReadWeights(const MatrixSource& source, std::span<float> weights) {
  std::vector<std::byte> memory;
  const WeightPlanes planes = PlanesIn(memory, source.outputs, source.inputs, source.encoding);
  RETURN_IF_ERROR(source.read({0, source.outputs}, planes));
  std::vector<float> decoded(source.inputs);
  for (size_t row = 0; row < source.outputs; ++row) {
    DecodeRow(source.encoding, planes.Skip(row, source.inputs, source.encoding), source.inputs,
              decoded.data());
    for (int k = 0; k < source.inputs; ++k) {
      const int input = source.input_order.empty() ? k : source.input_order[k];
      weights[row * source.inputs + input] = decoded[k];
    }
  }
  return absl::OkStatus();
}

// Returns one output of a gated MLP. Its GELU is the tanh approximation.
double Activate(const Gating& gating, double x, double up) {
  if (const double limit = gating.limit; limit > 0) {
    x = std::min(x, limit);
    up = std::clamp(up, -limit, limit) + gating.up_offset;
  }
  if (gating.activation == Activation::kSilu) return x / (1 + std::exp(-gating.slope * x)) * up;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) * up;
}

class ReferenceBackend final : public HostBackend {
 public:
  std::string Numerics() const override { return "reference-1"; }

  absl::StatusOr<Matrices> LoadMatrices(std::span<const MatrixSource> sources) override {
    Matrices matrices;
    for (const MatrixSource& source : sources) {
      auto matrix = std::make_unique<ReferenceMatrix>();
      matrix->weights.resize(size_t{1} * source.outputs * source.inputs);
      RETURN_IF_ERROR(ReadWeights(source, matrix->weights));
      matrix->bias.assign(source.bias.begin(), source.bias.end());
      matrix->bias.resize(source.outputs);
      matrices.push_back(std::move(matrix));
    }
    return matrices;
  }

  size_t PageBytes(const KvShape& shape) const override { return shape.Bytes(kPageTokens); }

  absl::StatusOr<std::unique_ptr<KvPool>> CreateKvPool(const KvShape& shape, int pages) override {
    ASSIGN_OR_RETURN(Buffer memory, AllocateHost(PageBytes(shape) * pages));
    return MakeReferenceKvPool(shape, std::move(memory));
  }

  absl::StatusOr<std::unique_ptr<AttentionKernels>> CreateAttention(
      const AttentionLayer& /*layer*/, const KvShape& /*shape*/,
      const BatchLimits& /*limits*/) override {
    return MakeReferenceAttention();
  }

  absl::StatusOr<std::unique_ptr<DeltaNetKernels>> CreateDeltaNet(
      const DeltaNetShape& shape, const BatchLimits& /*limits*/) override {
    return MakeReferenceDeltaNet(shape);
  }

  absl::StatusOr<std::unique_ptr<LatentKernels>> CreateLatentAttention(
      const LatentShape& shape, const BatchLimits& /*limits*/) override {
    return MakeReferenceLatentAttention(shape, row_loop());
  }

  absl::StatusOr<std::unique_ptr<LoraKernels>> CreateLora(const LoraLayout& layout,
                                                          int /*max_tokens*/) override {
    return MakeReferenceLora(layout);
  }

  void Embed(const Matrix& table, Range held, const BatchView& batch, View out) override {
    const std::vector<float>& weights = static_cast<const ReferenceMatrix&>(table).weights;
    for (int t = 0; t < batch.tokens; ++t) {
      const int row = batch.token_ids[t] - held.begin;
      for (int c = 0; c < out.cols; ++c) {
        out.Row(t)[c] = row >= 0 && row < held.size() ? weights[size_t{1} * row * out.cols + c] : 0;
      }
    }
  }

  void RopeAngles(const BatchView& batch, const float* frequencies, float amplitude,
                  View out) override {
    const int pairs = out.cols / 2;
    for (int t = 0; t < batch.tokens; ++t) {
      for (int i = 0; i < pairs; ++i) {
        const float angle = static_cast<float>(batch.positions[t]) * frequencies[i];
        out.Row(t)[i] = std::cos(angle) * amplitude;
        out.Row(t)[pairs + i] = std::sin(angle) * amplitude;
      }
    }
  }

  void AddAndNorm(View delta, View residual, const NormOptions& step, View out) override {
    for (int t = 0; t < out.rows; ++t) {
      std::vector<float> added(out.cols);
      std::copy_n(delta.Row(t), delta.cols, added.begin());
      if (step.delta_weight != nullptr)
        RmsNorm(added.data(), step.delta_weight, step.epsilon, out.cols, added.data());
      float* sum = residual.Row(t);
      for (int c = 0; c < out.cols; ++c)
        sum[c] = ((step.replaces_residual ? 0 : sum[c]) + added[c]) * step.scale;
      RmsNorm(sum, step.weight, step.epsilon, out.cols, out.Row(t));
    }
  }

  void MatMul(View in, const Matrix& weights, View out) override {
    const auto& matrix = static_cast<const ReferenceMatrix&>(weights);
    for (int t = 0; t < out.rows; ++t) {
      for (size_t c = 0; c < out.cols; ++c) {
        const double sum = Dot(in.Row(t), &matrix.weights[c * in.cols], in.cols);
        out.Row(t)[c] = static_cast<float>(sum + matrix.bias[c]);
      }
    }
  }

  void MatMulHeads(View in, const Matrix& matrices, int heads, View out) override {
    for (int head = 0; head < heads; ++head) {
      MatMul(in.PartOfColumns(head, heads), *MatricesOf(matrices)[head],
             out.PartOfColumns(head, heads));
    }
  }

  void Gate(const Gating& gating, View gate_up, View out) override {
    for (int t = 0; t < out.rows; ++t) {
      const float* row = gate_up.Row(t);
      for (int c = 0; c < out.cols; ++c) {
        const int gate = gating.interleaved ? 2 * c : c;
        const int up = gate + (gating.interleaved ? 1 : out.cols);
        out.Row(t)[c] = static_cast<float>(Activate(gating, row[gate], row[up]));
      }
    }
  }

  void MultiplyBySigmoid(View logits, View values) override {
    for (int t = 0; t < values.rows; ++t) {
      for (int c = 0; c < values.cols; ++c) {
        const double gate = Sigmoid(logits.Row(t)[logits.cols == 1 ? 0 : c]);
        values.Row(t)[c] = static_cast<float>(values.Row(t)[c] * gate);
      }
    }
  }

  void SumExperts(View rows, const Routes& routes, bool accumulate, View out) override {
    for (int t = 0; t < out.rows; ++t) {
      for (int c = 0; c < out.cols; ++c) {
        double sum = accumulate ? out.Row(t)[c] : 0;
        for (int i = t * routes.per_token; i < (t + 1) * routes.per_token; ++i) {
          if (!routes.Holds(routes.choices[i])) continue;
          sum += double{routes.weights[i]} * rows.Row(routes.choice_rows[i])[c];
        }
        out.Row(t)[c] = static_cast<float>(sum);
      }
    }
  }

  void CopyRows(View in, const RowMoves& moves, View out) override {
    for (int i = 0; i < moves.count; ++i) {
      std::copy_n(in.Row(moves.from != nullptr ? moves.from[i] : i), out.cols,
                  out.Row(moves.to != nullptr ? moves.to[i] : i));
    }
  }

  void CapLogits(float cap, View logits) override {
    for (int t = 0; t < logits.rows; ++t) {
      for (float& logit : std::span(logits.Row(t), logits.cols))
        logit = cap * std::tanh(logit / cap);
    }
  }

  absl::Status SampleRows(View logits, std::span<const SampleRow> rows,
                          std::span<Sample> out) override {
    for (int i = 0; i < logits.rows; ++i) {
      out[i] = ReferenceSample(rows[i], {logits.Row(i), static_cast<size_t>(logits.cols)});
    }
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<Backend> MakeReferenceBackend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace shardwell
