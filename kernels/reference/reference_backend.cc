#include "kernels/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/host_backend.h"
#include "kernels/reference/reference_sampler.h"

namespace shardwell {
namespace {

struct PlainMatrix final : Matrix {
  std::vector<float> weights;
  std::vector<float> bias;
};

// Reads the whole matrix, and widens its weights to float.
absl::Status ReadWeights(const MatrixSource& source, std::span<float> weights) {
  const Encoding& encoding = source.encoding;
  std::vector<int8_t> values(weights.size() * encoding.value_bytes());
  std::vector<float> scales(source.outputs * encoding.scales_per_row());
  RETURN_IF_ERROR(source.read({0, source.outputs}, {values.data(), scales.data()}));
  switch (encoding.values) {
    case Encoding::Values::kFloat:
      Convert(values.data(), encoding.float_dtype, weights.data(), DType::kF32, weights.size());
      break;
    case Encoding::Values::kInt8:
      for (size_t i = 0; i < weights.size(); ++i) {
        weights[i] = static_cast<float>(values[i]) * scales[i / source.inputs];
      }
      break;
  }
  return absl::OkStatus();
}

// Each page is in the canonical order.
class PlainPool final : public KvPool {
 public:
  PlainPool(KvShape shape, Buffer memory) : shape_(std::move(shape)), memory_(std::move(memory)) {}

  const KvShape& shape() const { return shape_; }

  void CopyPage(uint32_t from, uint32_t to) override {
    std::memcpy(Tensor(to, 0), Tensor(from, 0), shape_.Bytes(kPageTokens));
  }

  absl::Status Export(std::span<const uint32_t> pages, std::byte* out) const override {
    for (size_t tensor = 0; tensor < FirstTensor(shape_.layouts.size()); ++tensor) {
      for (uint32_t page : pages) out = std::copy_n(Tensor(page, tensor), tensor_bytes_, out);
    }
    return absl::OkStatus();
  }

  absl::Status Import(std::span<const uint32_t> pages, int skipped, const std::byte* in) override {
    for (size_t tensor = 0; tensor < FirstTensor(shape_.layouts.size()); ++tensor) {
      in += skipped * tensor_bytes_;
      for (uint32_t page : pages) {
        std::memcpy(Tensor(page, tensor), in, tensor_bytes_);
        in += tensor_bytes_;
      }
    }
    return absl::OkStatus();
  }

  // One head of one token. `tensor` counts within the layer.
  std::byte* Head(const uint32_t* pages, int position, int layer, int tensor, int head) const {
    const size_t index = size_t{1} * (position % kPageTokens) * shape_.heads + head;
    return Tensor(pages[position / kPageTokens], FirstTensor(layer) + tensor) +
           index * shape_.head_dim * SizeOf(shape_.dtype);
  }

 private:
  size_t FirstTensor(size_t layer) const {
    size_t count = 0;
    for (size_t i = 0; i < layer; ++i) count += TensorCount(shape_.layouts[i]);
    return count;
  }

  std::byte* Tensor(uint32_t page, size_t tensor) const {
    return static_cast<std::byte*>(memory_.get()) + page * shape_.Bytes(kPageTokens) +
           tensor * tensor_bytes_;
  }

  const KvShape shape_;
  const size_t tensor_bytes_ = shape_.TensorBytes(kPageTokens);
  const Buffer memory_;
};

double Dot(const float* a, const float* b, int size) {
  double sum = 0;
  for (int i = 0; i < size; ++i) sum += double{a[i]} * b[i];
  return sum;
}

// `weight` may be null.
void Norm(const float* in, const float* weight, float epsilon, int size, float* out) {
  const double scale = 1 / std::sqrt(Dot(in, in, size) / size + epsilon);
  for (int i = 0; i < size; ++i) {
    out[i] = static_cast<float>(in[i] * scale * (weight != nullptr ? weight[i] : 1));
  }
}

void Rotate(Rotation rotation, const float* angles, float* head) {
  const auto [pairs, distance] = rotation;
  for (int i = 0; i < pairs; ++i) {
    const double x = head[i];
    const double y = head[distance + i];
    head[i] = static_cast<float>(x * angles[i] - y * angles[pairs + i]);
    head[distance + i] = static_cast<float>(y * angles[i] + x * angles[pairs + i]);
  }
}

void NormAndRotate(const AttentionLayer& layer, const float* weight, const float* angles, int size,
                   float* head) {
  if (weight != nullptr) Norm(head, weight, layer.norm_epsilon, size, head);
  Rotate(layer.rotation, angles, head);
}

double Activate(Activation activation, double x) {
  if (activation == Activation::kSilu) return x / (1 + std::exp(-x));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

void AttendHead(const AttentionLayer& layer, const PlainPool& pool, const uint32_t* pages,
                int position, int kv_head, const float* query, float* out) {
  const KvShape& shape = pool.shape();
  std::vector<float> stored(shape.head_dim);
  const auto read = [&](int at, int tensor) {
    Convert(pool.Head(pages, at, layer.index, tensor, kv_head), shape.dtype, stored.data(),
            DType::kF32, stored.size());
    return stored.data();
  };
  const int first = std::max(layer.first_key, layer.window > 0 ? position + 1 - layer.window : 0);
  std::vector<double> scores;
  for (int at = first; at <= position; ++at) {
    float* key = read(at, 0);
    if (shape.layouts[layer.index] == CacheLayout::kK) {
      for (int d = 0; layer.key_norm != nullptr && d < shape.head_dim; ++d)
        key[d] *= layer.key_norm[d];
      Rotate(layer.rotation, layer.key_angles.Row(at), key);
    }
    scores.push_back(Dot(query, key, shape.head_dim) * layer.scale);
  }
  const double highest = std::ranges::max(scores);
  double total = 0;
  std::vector<double> sum(shape.head_dim);
  for (int at = first; at <= position; ++at) {
    const double weight = std::exp(scores[at - first] - highest);
    const float* value = read(at, TensorCount(shape.layouts[layer.index]) - 1);
    total += weight;
    for (int d = 0; d < shape.head_dim; ++d) sum[d] += weight * value[d];
  }
  for (int d = 0; d < shape.head_dim; ++d) out[d] = static_cast<float>(sum[d] / total);
}

class ReferenceAttention final : public AttentionKernels {
 public:
  void Plan(std::span<const Range> /*runs*/) override {}

  void RotateAndStore(const AttentionLayer& layer, const BatchView& batch, View angles, View qkv,
                      KvPool& kv_pool) override {
    const auto& pool = static_cast<const PlainPool&>(kv_pool);
    const KvShape& shape = pool.shape();
    const int tensors = TensorCount(shape.layouts[layer.index]);
    for (int t = 0; t < batch.tokens; ++t) {
      float* head = qkv.Row(t);
      for (int h = 0; h < layer.query_heads; ++h, head += shape.head_dim) {
        NormAndRotate(layer, layer.query_norm, angles.Row(t), shape.head_dim, head);
      }
      if (batch.token_sequences[t] == kNoSequence) continue;
      for (int tensor = 0; tensor < tensors; ++tensor) {
        for (int h = 0; h < shape.heads; ++h, head += shape.head_dim) {
          if (tensor == 0 && tensors == 2) {
            NormAndRotate(layer, layer.key_norm, angles.Row(t), shape.head_dim, head);
          } else if (layer.norms_values) {
            Norm(head, nullptr, layer.norm_epsilon, shape.head_dim, head);
          }
          for (int d = 0; shape.dtype == DType::kF16 && d < shape.head_dim; ++d) {
            head[d] = std::clamp(head[d], -kLargestF16, kLargestF16);
          }
          const uint32_t* pages = batch.PagesOf(batch.token_sequences[t]);
          Convert(head, DType::kF32, pool.Head(pages, batch.positions[t], layer.index, tensor, h),
                  shape.dtype, shape.head_dim);
        }
      }
    }
  }

  void Attend(const AttentionLayer& layer, const BatchView& batch, View qkv, const KvPool& kv_pool,
              View out) override {
    const auto& pool = static_cast<const PlainPool&>(kv_pool);
    for (int t = 0, sequence = 0; t < batch.tokens; ++t) {
      if (t == batch.sequence_starts[sequence + 1]) ++sequence;
      for (int kv_head = 0; kv_head < pool.shape().heads; ++kv_head) {
        for (int h = layer.groups[kv_head].begin; h < layer.groups[kv_head].end; ++h) {
          const int column = h * pool.shape().head_dim;
          AttendHead(layer, pool, batch.PagesOf(sequence), batch.positions[t], kv_head,
                     qkv.Row(t) + column, out.Row(t) + column);
        }
      }
    }
  }
};

class ReferenceBackend final : public HostBackend {
 public:
  std::string Numerics() const override { return "reference-1"; }

  absl::StatusOr<Matrices> LoadMatrices(std::span<const MatrixSource> sources) override {
    Matrices matrices;
    for (const MatrixSource& source : sources) {
      auto matrix = std::make_unique<PlainMatrix>();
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
    return std::make_unique<PlainPool>(shape, std::move(memory));
  }

  absl::StatusOr<std::unique_ptr<AttentionKernels>> CreateAttention(
      const AttentionLayer& /*layer*/, const KvShape& /*shape*/,
      const BatchLimits& /*limits*/) override {
    return std::make_unique<ReferenceAttention>();
  }

  void Embed(const Matrix& table, Range held, const BatchView& batch, View out) override {
    const std::vector<float>& weights = static_cast<const PlainMatrix&>(table).weights;
    for (int t = 0; t < batch.tokens; ++t) {
      const int row = batch.token_ids[t] - held.begin;
      for (int c = 0; c < out.cols; ++c) {
        out.Row(t)[c] = row >= 0 && row < held.size() ? weights[size_t{1} * row * out.cols + c] : 0;
      }
    }
  }

  void RopeAngles(const BatchView& batch, const float* frequencies, float amplitude,
                  View out) override {
    const int half = out.cols / 2;
    for (int t = 0; t < batch.tokens; ++t) {
      for (int i = 0; i < half; ++i) {
        const float angle = static_cast<float>(batch.positions[t]) * frequencies[i];
        out.Row(t)[i] = std::cos(angle) * amplitude;
        out.Row(t)[half + i] = std::sin(angle) * amplitude;
      }
    }
  }

  void AddAndNorm(View delta, View residual, const NormStep& step, View out) override {
    for (int t = 0; t < out.rows; ++t) {
      std::vector<float> added(out.cols);
      std::copy_n(delta.Row(t), delta.cols, added.begin());
      if (step.delta_weight != nullptr)
        Norm(added.data(), step.delta_weight, step.epsilon, out.cols, added.data());
      float* sum = residual.Row(t);
      for (int c = 0; c < out.cols; ++c)
        sum[c] = ((step.replaces ? 0 : sum[c]) + added[c]) * step.scale;
      Norm(sum, step.weight, step.epsilon, out.cols, out.Row(t));
    }
  }

  void MatMul(View in, const Matrix& weights, View out) override {
    const auto& matrix = static_cast<const PlainMatrix&>(weights);
    for (int t = 0; t < out.rows; ++t) {
      for (size_t c = 0; c < out.cols; ++c) {
        const double sum = Dot(in.Row(t), &matrix.weights[c * in.cols], in.cols);
        out.Row(t)[c] = static_cast<float>(sum + matrix.bias[c]);
      }
    }
  }

  void Gate(Activation activation, View gate_up, View out) override {
    for (int t = 0; t < out.rows; ++t) {
      const float* row = gate_up.Row(t);
      for (int c = 0; c < out.cols; ++c) {
        out.Row(t)[c] = static_cast<float>(Activate(activation, row[c]) * row[out.cols + c]);
      }
    }
  }

  void SumExperts(View rows, const Routes& routes, bool adds, View out) override {
    for (int t = 0; t < out.rows; ++t) {
      for (int c = 0; c < out.cols; ++c) {
        double sum = adds ? out.Row(t)[c] : 0;
        for (int i = t * routes.per_token; i < (t + 1) * routes.per_token; ++i) {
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
