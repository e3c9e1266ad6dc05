#include "worker/model/latent_attention.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "worker/model/checkpoint_kv_scales.h"
#include "worker/model/indexer.h"
#include "worker/model/row_parallel.h"

namespace shardwell {
namespace {

class LatentAttention final : public Mixer {
 public:
  LatentAttention(const ModelConfig& config, int cache_class, const Sharding& sharding,
                  Backend& backend)
      : config_(config),
        attention_(config.attention[cache_class]),
        latent_(attention_.latent.value()),
        cache_class_(cache_class),
        heads_(sharding.query_heads),
        shape_(LatentShapeOf(config, cache_class, sharding)),
        backend_(backend),
        output_(sharding.SharesOf(config.num_heads, attention_.head_dim), config.hidden_size,
                sharding, backend) {
    if (latent_.indexer) indexers_ = std::make_unique<Indexers>(config, cache_class, backend);
  }

  absl::StatusOr<int> LoadLayer(const std::string& prefix, TensorLoader& loader) override {
    RETURN_IF_ERROR(CheckWidths());
    const LayerConfig& layer = config_.LayerAt(attention_.layers[layers_.size()]);
    Weights& weights = layers_.emplace_back();
    RETURN_IF_ERROR(LoadLatents(prefix, loader, weights));
    if (layer.has_indexer) {
      ASSIGN_OR_RETURN(weights.indexer, indexers_->LoadLayer(prefix + "indexer.", loader));
    }
    RETURN_IF_ERROR(LoadHeads(prefix, loader, weights));
    ASSIGN_OR_RETURN(weights.checkpoint_scales, CheckpointKvScales::Read(prefix, loader));
    ASSIGN_OR_RETURN(weights.output, loader.LoadLinear({output_.SliceOf(prefix + "o_proj")},
                                                       {.has_bias = config_.output_bias}));
    return static_cast<int>(layers_.size()) - 1;
  }

  absl::Status Allocate(const KvShape& shape, const BatchLimits& limits) override {
    for (Weights& weights : layers_) {
      if (shape.dtype != DType::kFp8) break;
      // The keys' scale applies to the whole latent, as in vLLM.
      ASSIGN_OR_RETURN(const auto scales, weights.checkpoint_scales.ForHeads(1));
      weights.cache_scale = scales.keys[0];
    }
    ASSIGN_OR_RETURN(kernels_, backend_.CreateLatentAttention(shape_, limits));
    const DType dtype = backend_.traits().activation_dtype;
    const auto allocate = [&](int cols) {
      return AllocateView(backend_, limits.tokens, cols, dtype);
    };
    ASSIGN_OR_RETURN(latents_, allocate(rope_columns().end));
    ASSIGN_OR_RETURN(queries_, allocate(heads_.size() * query_dim()));
    ASSIGN_OR_RETURN(absorbed_, allocate(heads_.size() * latent_.rank));
    if (latent_.query_rank > 0) {
      ASSIGN_OR_RETURN(query_latents_, allocate(latent_.query_rank));
    }
    if (latent_.rope_dim > 0) {
      ASSIGN_OR_RETURN(frequencies_,
                       UploadArray<float>(backend_, attention_.rope.inverse_frequencies));
      ASSIGN_OR_RETURN(angles_,
                       AllocateView(backend_, limits.tokens, latent_.rope_dim, DType::kF32));
    }
    if (indexers_) RETURN_IF_ERROR(indexers_->Allocate(*kernels_, angles_.view, limits.tokens));
    RETURN_IF_ERROR(output_.AllocateInputs(limits.tokens));
    return output_.AllocateOutputs(limits.tokens);
  }

  void Plan(const PassPlan& plan) override { kernels_->Plan(plan.runs); }

  void BeginPass(const Pass& pass) override {
    if (latent_.rope_dim == 0) return;
    backend_.RopeAngles(pass.batch, frequencies_.get(), attention_.rope.amplitude,
                        angles_.view.Rows(pass.rows()));
  }

  absl::Status Run(const Pass& pass, int layer, View normed, View out) override {
    const Weights& weights = layers_[layer];
    WriteCache(pass, layer, normed);
    View query_inputs = normed;
    if (latent_.query_rank > 0) {
      query_inputs = query_latents_.view.Rows(pass.rows());
      kernels_->Norm(latents_.view.Rows(pass.rows()).Columns({0, latent_.query_rank}),
                     NormOf(weights.query_norm), query_inputs);
    }
    if (weights.indexer) indexers_->Choose(pass, *weights.indexer, normed, query_inputs);

    const int heads = heads_.size();
    const View queries = queries_.view.Rows(pass.rows());
    const View plain = queries.Columns({0, heads * latent_.plain_dim});
    const View rotated = queries.Columns({plain.cols, queries.cols});
    const View absorbed = absorbed_.view.Rows(pass.rows());
    weights.queries.MatMul(pass, query_inputs, queries);
    kernels_->Rotate(angles_.view, latent_.interleaved_rope, heads, rotated);
    weights.keys.MatMulHeads(pass, plain, heads, absorbed);
    kernels_->Attend(pass.BatchFor(cache_class_), rotated, CacheOf(pass, layer), absorbed);
    weights.values.MatMulHeads(pass, absorbed, heads, output_.OwnInputs(pass.batch.tokens));
    return output_.Run(pass, weights.output, out);
  }

  // It also leaves the queries' latents in latents_, where Run reads them.
  void WriteCache(const Pass& pass, int layer, View normed) override {
    const Weights& weights = layers_[layer];
    const View latents = latents_.view.Rows(pass.rows());
    const View latent = latents.Columns(latent_columns());
    const View rotated = latents.Columns(rope_columns());
    weights.latents.MatMul(pass, normed, latents);
    kernels_->Norm(latent, NormOf(weights.latent_norm), latent);
    kernels_->Rotate(angles_.view, latent_.interleaved_rope, /*heads=*/1, rotated);
    kernels_->Store(pass.BatchFor(cache_class_), latent, rotated, CacheOf(pass, layer));
    if (weights.indexer) indexers_->WriteCache(pass, *weights.indexer, normed);
  }

  // Sparse attention's own work stops growing with the context, and leaves that of the indexers.
  // Each layer is charged an equal share of theirs.
  Cost cost() const override {
    const double cached = latent_.rank + latent_.rope_dim;
    const double head_weights = 1.0 * query_input_size() * query_dim() +
                                1.0 * latent_.rank * key_value_dim() +
                                1.0 * attention_.head_dim * config_.hidden_size;
    const double weights =
        1.0 * config_.hidden_size * rope_columns().end + config_.num_heads * head_weights;
    if (!indexers_) {
      return {.weights = weights,
              .context_reads = cached,
              .context_products = config_.num_heads * (cached + latent_.rank)};
    }
    const auto indexed = std::ranges::count_if(
        attention_.layers, [this](int layer) { return config_.LayerAt(layer).has_indexer; });
    const double share =
        static_cast<double>(indexed) / static_cast<double>(attention_.layers.size());
    const Cost each = indexers_->cost();
    return {.weights = weights + share * each.weights,
            .context_reads = share * each.context_reads,
            .context_products = share * each.context_products};
  }

 private:
  struct Weights {
    Linear latents;
    Vector query_norm;
    Vector latent_norm;
    std::optional<int> indexer;  // The layer's index in indexers_, if it has one.
    Linear queries;
    // These two have a matrix for each head. The first is the transpose of its key projection.
    Linear keys;
    Linear values;
    Linear output;
    CheckpointKvScales checkpoint_scales;
    float cache_scale = 1;
  };

  // These are the widths of a head's rows in `q_b_proj` and in `kv_b_proj`.
  int query_dim() const { return latent_.plain_dim + latent_.rope_dim; }
  int key_value_dim() const { return latent_.plain_dim + attention_.head_dim; }
  int query_input_size() const {
    return latent_.query_rank > 0 ? latent_.query_rank : config_.hidden_size;
  }
  // These follow the queries' latent in a row of latents_.
  Range latent_columns() const { return {latent_.query_rank, latent_.query_rank + latent_.rank}; }
  Range rope_columns() const {
    return {latent_columns().end, latent_columns().end + latent_.rope_dim};
  }

  RowNorm NormOf(const Vector& weight) const {
    return {.weight = weight.get(), .epsilon = latent_.norm_epsilon};
  }

  CachedRows CacheOf(const Pass& pass, int layer) const {
    CachedRows cache = pass.cache.rows(cache_class_, layer);
    cache.scale = layers_[layer].cache_scale;
    return cache;
  }

  absl::Status CheckWidths() const {
    if (!backend_.traits().has_device_memory) return absl::OkStatus();
    for (const int width : {latent_.query_rank, latent_.rank, latent_.plain_dim, latent_.rope_dim,
                            attention_.head_dim, shape_.index_dim}) {
      if (width % kDeviceLatentGranule == 0) continue;
      return Invalid("the model's latent attention has a width of ", width,
                     ", and CUDA takes multiples of ", kDeviceLatentGranule, "; use --device cpu");
    }
    return absl::OkStatus();
  }

  absl::Status LoadLatents(const std::string& prefix, TensorLoader& loader,
                           Weights& weights) const {
    std::vector<Slice> slices;
    if (latent_.query_rank > 0) {
      slices.push_back(Replicated(prefix + "q_a_proj", latent_.query_rank, config_.hidden_size));
      ASSIGN_OR_RETURN(weights.query_norm,
                       loader.LoadNorm(prefix + "q_a_layernorm", latent_.query_rank));
    }
    slices.push_back(Replicated(prefix + "kv_a_proj_with_mqa", latent_.rank + latent_.rope_dim,
                                config_.hidden_size));
    ASSIGN_OR_RETURN(weights.latents, loader.LoadLinear(slices, {.has_bias = config_.qkv_bias,
                                                                 .role = MatrixRole::kQkv}));
    ASSIGN_OR_RETURN(weights.latent_norm, loader.LoadNorm(prefix + "kv_a_layernorm", latent_.rank));
    return absl::OkStatus();
  }

  absl::Status LoadHeads(const std::string& prefix, TensorLoader& loader, Weights& weights) const {
    const std::string module = prefix + (latent_.query_rank > 0 ? "q_b_proj" : "q_proj");
    std::vector<Slice> queries;
    for (const Range part : {Range{0, latent_.plain_dim}, Range{latent_.plain_dim, query_dim()}}) {
      for (int head = heads_.begin; part.size() > 0 && head < heads_.end; ++head) {
        queries.push_back(SplitOutputs(module, config_.num_heads * query_dim(), query_input_size(),
                                       ScaleRange(part, 1, head * query_dim())));
      }
    }
    ASSIGN_OR_RETURN(weights.queries, loader.LoadLinear(queries, {.role = MatrixRole::kQkv}));
    const int all_rows = config_.num_heads * key_value_dim();
    std::vector<Slice> keys;
    std::vector<Slice> values;
    for (int head = heads_.begin; head < heads_.end; ++head) {
      const Range rows = ScaleRange({head, head + 1}, key_value_dim());
      const int first_value = rows.begin + latent_.plain_dim;
      keys.push_back({prefix + "kv_b_proj",
                      latent_.rank,
                      all_rows,
                      {0, latent_.rank},
                      {rows.begin, first_value},
                      /*transposed=*/true});
      values.push_back(
          SplitOutputs(prefix + "kv_b_proj", all_rows, latent_.rank, {first_value, rows.end}));
    }
    ASSIGN_OR_RETURN(weights.keys, loader.LoadHeads(keys));
    ASSIGN_OR_RETURN(weights.values, loader.LoadHeads(values));
    return absl::OkStatus();
  }

  const ModelConfig& config_;
  const AttentionConfig& attention_;
  const LatentConfig& latent_;
  const int cache_class_;
  const Range heads_;
  const LatentShape shape_;
  Backend& backend_;
  RowParallel output_;
  std::unique_ptr<Indexers> indexers_;  // It is null if attention is dense.
  std::vector<Weights> layers_;
  std::unique_ptr<LatentKernels> kernels_;
  Vector frequencies_;
  OwnedView angles_;
  OwnedView latents_;
  OwnedView query_latents_;  // These are normed.
  OwnedView queries_;        // A row has the plain parts of all heads, and then the rotated ones.
  OwnedView absorbed_;       // Each head has its absorbed query here, and then its output.
};

}  // namespace

std::unique_ptr<Mixer> MakeLatentAttention(const ModelConfig& config, int cache_class,
                                           const Sharding& sharding, Backend& backend) {
  return std::make_unique<LatentAttention>(config, cache_class, sharding, backend);
}

LatentShape LatentShapeOf(const ModelConfig& config, int cache_class, const Sharding& sharding) {
  const LatentConfig& latent = config.attention[cache_class].latent.value();
  const IndexerConfig indexer = latent.indexer.value_or(IndexerConfig());
  return {.heads = sharding.query_heads.size(),
          .latent_dim = latent.rank,
          .rope_dim = latent.rope_dim,
          .scale = latent.score_scale,
          .first_key = config.FirstKeyOf(cache_class),
          .index_heads = indexer.heads,
          .index_dim = indexer.head_dim,
          .group_tokens = indexer.group_tokens,
          .top_groups = indexer.top_tokens / indexer.group_tokens};
}

}  // namespace shardwell
