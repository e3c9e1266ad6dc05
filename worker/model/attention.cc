#include "worker/model/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "base/status.h"
#include "worker/model/checkpoint_kv_scales.h"
#include "worker/model/row_parallel.h"

namespace shardwell {
namespace {

class Attention final : public Mixer {
 public:
  Attention(const ModelConfig& config, int cache_class, const Sharding& sharding, Backend& backend)
      : config_(config),
        attention_(config.attention[cache_class]),
        cache_class_(cache_class),
        query_heads_(sharding.query_heads),
        kv_share_(sharding.KvShareOf(attention_.kv_heads)),
        backend_(backend),
        common_(DescribeAttention(config, cache_class, kv_share_.groups)),
        output_(sharding.SharesOf(config.num_heads, attention_.head_dim), config.hidden_size,
                sharding, backend) {}

  absl::StatusOr<int> LoadLayer(const std::string& prefix, TensorLoader& loader) override {
    const int hidden = config_.hidden_size;
    const int dim = attention_.head_dim;
    const int kv_size = attention_.kv_heads * dim;
    const Range kv{kv_share_.heads.begin * dim, kv_share_.heads.end * dim};

    std::vector<Slice> qkv;
    AddQueryRows(prefix + "q_proj", /*gates=*/false, qkv);
    qkv.push_back(SplitOutputs(prefix + "k_proj", kv_size, hidden, kv));
    if (attention_.projection == AttentionProjection::kFull) {
      qkv.push_back(SplitOutputs(prefix + "v_proj", kv_size, hidden, kv));
    } else if (loader.HasMatrix(prefix + "v_proj")) {
      return Invalid("config.json sets `attention_k_eq_v`, but the checkpoint has ", prefix,
                     "v_proj.weight; only a model trained with one projection can share it");
    }
    if (config_.gates_attention) AddQueryRows(prefix + "q_proj", /*gates=*/true, qkv);
    Weights& weights = layers_.emplace_back();
    ASSIGN_OR_RETURN(weights.qkv, loader.LoadLinear(qkv, {.has_bias = config_.qkv_bias,
                                                          .role = MatrixRole::kQkv}));
    if (config_.qk_norm) {
      ASSIGN_OR_RETURN(weights.query_norm, loader.LoadNorm(prefix + "q_norm", dim));
      ASSIGN_OR_RETURN(weights.key_norm, loader.LoadNorm(prefix + "k_norm", dim));
    }
    if (config_.attention_sinks) {
      ASSIGN_OR_RETURN(const auto sinks, loader.ReadVector(prefix + "sinks", config_.num_heads));
      ASSIGN_OR_RETURN(weights.sinks, loader.Upload(std::span(sinks).subspan(query_heads_.begin,
                                                                             query_heads_.size())));
    }
    ASSIGN_OR_RETURN(weights.checkpoint_scales, CheckpointKvScales::Read(prefix, loader));
    const Slice output = output_.SliceOf(prefix + "o_proj");
    ASSIGN_OR_RETURN(weights.output,
                     loader.LoadLinear({output}, {.has_bias = config_.output_bias}));
    return static_cast<int>(layers_.size()) - 1;
  }

  absl::Status Allocate(const KvShape& shape, const BatchLimits& limits) override {
    const Rope& rope = attention_.rope;
    const int query_size = query_heads_.size() * shape.head_dim;
    const int kv_size = TensorCount(attention_.layout()) * shape.heads * shape.head_dim;
    const DType activation_dtype = backend_.traits().activation_dtype;
    if (shape.dtype == DType::kFp8) RETURN_IF_ERROR(UploadKvScales());
    ASSIGN_OR_RETURN(frequencies_, UploadArray<float>(backend_, rope.inverse_frequencies));
    ASSIGN_OR_RETURN(
        angles_, AllocateView(backend_, limits.tokens, 2 * common_.rotation.pairs, DType::kF32));
    const int qkv_size = query_size + kv_size;
    gate_columns_ = {qkv_size, config_.gates_attention ? qkv_size + query_size : qkv_size};
    ASSIGN_OR_RETURN(qkv_,
                     AllocateView(backend_, limits.tokens, gate_columns_.end, activation_dtype));
    RETURN_IF_ERROR(output_.AllocateInputs(limits.tokens));
    RETURN_IF_ERROR(output_.AllocateOutputs(limits.tokens));
    if (attention_.layout() == CacheLayout::kK) {
      // The step that measures memory has as many positions as a step has tokens, which may be more
      // than a sequence has.
      const int positions = std::max(limits.length, limits.tokens);
      ASSIGN_OR_RETURN(key_angles_, AnglesOfPositions(backend_, rope, positions));
      common_.key_angles = key_angles_.view;
    }
    ASSIGN_OR_RETURN(kernels_, backend_.CreateAttention(common_, shape, limits));
    return absl::OkStatus();
  }

  void Plan(const PassPlan& plan) override { kernels_->Plan(plan.runs); }

  // Computes the RoPE angles of the batch's positions.
  void BeginPass(const Pass& pass) override {
    backend_.RopeAngles(pass.batch, frequencies_.get(), attention_.rope.amplitude,
                        angles_.view.Rows(pass.rows()));
  }

  absl::Status Run(const Pass& pass, int layer, View normed, View out) override {
    WriteCache(pass, layer, normed);
    const View attended = output_.OwnInputs(pass.batch.tokens);
    const View qkv = qkv_.view.Rows(pass.rows());
    kernels_->Attend(Describe(layer), pass.BatchFor(cache_class_), qkv,
                     pass.cache.storage(cache_class_), attended);
    if (config_.gates_attention) backend_.MultiplyBySigmoid(qkv.Columns(gate_columns_), attended);
    return output_.Run(pass, layers_[layer].output, out);
  }

  // It also leaves the rotated queries and the gates in qkv_, where Run reads them.
  void WriteCache(const Pass& pass, int layer, View normed) override {
    const View qkv = qkv_.view.Rows(pass.rows());
    layers_[layer].qkv.MatMul(pass, normed, qkv);
    kernels_->RotateAndStore(Describe(layer), pass.BatchFor(cache_class_),
                             angles_.view.Rows(pass.rows()), qkv, pass.cache.storage(cache_class_));
  }

  Cost cost() const override {
    const double query_size = 1.0 * config_.num_heads * attention_.head_dim;
    const double kv_size =
        1.0 * TensorCount(attention_.layout()) * attention_.kv_heads * attention_.head_dim;
    const double gate_size = config_.gates_attention ? query_size : 0;
    Cost cost{.weights = config_.hidden_size * (2 * query_size + kv_size + gate_size)};
    if (CacheClassesOf(config_)[cache_class_].retention == Retention::kWholePrefix) {
      cost.context_reads = kv_size;
      cost.context_products = 2 * query_size;
    }
    return cost;
  }

 private:
  struct Weights {
    Linear qkv;
    Vector query_norm;
    Vector key_norm;
    Vector sinks;
    Linear output;
    CheckpointKvScales checkpoint_scales;
    // The scales of this rank's KV heads. They are null unless the cache is FP8.
    Vector key_scales;
    Vector value_scales;
  };

  // Adds the rows of `module` that give this rank's queries, or their gates. If attention is gated,
  // each head's query is followed there by its gate.
  void AddQueryRows(const std::string& module, bool gates, std::vector<Slice>& slices) const {
    const int dim = attention_.head_dim;
    const int head_rows = config_.gates_attention ? 2 * dim : dim;
    const auto add = [&](Range rows) {
      slices.push_back(
          SplitOutputs(module, config_.num_heads * head_rows, config_.hidden_size, rows));
    };
    if (!config_.gates_attention) return add({query_heads_.begin * dim, query_heads_.end * dim});
    for (int head = query_heads_.begin; head < query_heads_.end; ++head) {
      const int first = head * head_rows + (gates ? dim : 0);
      add({first, first + dim});
    }
  }

  absl::Status UploadKvScales() {
    const auto upload_own = [this](std::span<const float> all) {
      return UploadArray<float>(backend_,
                                all.subspan(kv_share_.heads.begin, kv_share_.heads.size()));
    };
    for (Weights& weights : layers_) {
      ASSIGN_OR_RETURN(const auto scales, weights.checkpoint_scales.ForHeads(attention_.kv_heads));
      ASSIGN_OR_RETURN(weights.key_scales, upload_own(scales.keys));
      ASSIGN_OR_RETURN(weights.value_scales, upload_own(scales.values));
    }
    return absl::OkStatus();
  }

  AttentionLayer Describe(int layer) const {
    AttentionLayer description = common_;
    description.index = layer;
    description.query_norm = layers_[layer].query_norm.get();
    description.key_norm = layers_[layer].key_norm.get();
    description.key_scales = layers_[layer].key_scales.get();
    description.value_scales = layers_[layer].value_scales.get();
    description.sinks = layers_[layer].sinks.get();
    return description;
  }

  const ModelConfig& config_;
  const AttentionConfig& attention_;
  const int cache_class_;
  const Range query_heads_;
  const KvShare kv_share_;
  Backend& backend_;
  AttentionLayer common_;  // What Describe returns alike for every layer.
  RowParallel output_;
  std::vector<Weights> layers_;
  std::unique_ptr<AttentionKernels> kernels_;
  Vector frequencies_;
  OwnedView key_angles_;
  OwnedView angles_;
  // A row has what AttentionLayer describes, and then the gates, if attention has them.
  OwnedView qkv_;
  Range gate_columns_;
};

// Returns the factor of the attention scores.
float ScoreScale(const ModelConfig& config, int head_dim) {
  if (!config.scales_scores) return 1;
  return 1 / std::sqrt(config.score_scale_dim > 0 ? config.score_scale_dim
                                                  : static_cast<float>(head_dim));
}

}  // namespace

std::unique_ptr<Mixer> MakeAttention(const ModelConfig& config, int cache_class,
                                     const Sharding& sharding, Backend& backend) {
  return std::make_unique<Attention>(config, cache_class, sharding, backend);
}

AttentionLayer DescribeAttention(const ModelConfig& config, int cache_class,
                                 std::span<const Range> groups) {
  const AttentionConfig& attention = config.attention[cache_class];
  return {.query_heads = groups.back().end,
          .groups = groups,
          .scale = ScoreScale(config, attention.head_dim),
          .window = attention.window,
          .norms_values = config.norms_values,
          .norm_epsilon = config.norm_epsilon,
          .rotation = {static_cast<int>(attention.rope.inverse_frequencies.size()),
                       attention.rope.distance},
          .first_key = config.FirstKeyOf(cache_class),
          .has_sinks = config.attention_sinks};
}

absl::StatusOr<OwnedView> AnglesOfPositions(Backend& backend, const Rope& rope, int count) {
  std::vector<int32_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  const auto pairs = static_cast<int>(rope.inverse_frequencies.size());
  ASSIGN_OR_RETURN(const auto positions, UploadArray<int32_t>(backend, all));
  ASSIGN_OR_RETURN(const Vector frequencies, UploadArray<float>(backend, rope.inverse_frequencies));
  ASSIGN_OR_RETURN(OwnedView angles, AllocateView(backend, count, 2 * pairs, DType::kF32));
  backend.RopeAngles({.tokens = count, .positions = positions.get()}, frequencies.get(),
                     rope.amplitude, angles.view);
  RETURN_IF_ERROR(backend.Await());
  return angles;
}

}  // namespace shardwell
