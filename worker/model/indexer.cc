// transformers divides the scores by the roots of the heads' number and width. That changes no
// choice, and is left out here.
#include "worker/model/indexer.h"

#include "base/status.h"

namespace shardwell {
namespace {

constexpr float kKeyNormEpsilon = 1e-6F;

}  // namespace

Indexers::Indexers(const ModelConfig& config, int attention_class, Backend& backend)
    : hidden_size_(config.hidden_size),
      query_rank_(config.attention[attention_class].latent.value().query_rank),
      indexer_(config.attention[attention_class].latent.value().indexer.value()),
      cache_class_(IndexClassOf(config, attention_class)),
      backend_(backend) {}

absl::StatusOr<int> Indexers::LoadLayer(const std::string& prefix, TensorLoader& loader) {
  const int dim = indexer_.head_dim;
  Weights& weights = layers_.emplace_back();
  ASSIGN_OR_RETURN(weights.key, loader.LoadLinear({Replicated(prefix + "wk", dim, hidden_size_)},
                                                  {.role = MatrixRole::kQkv}));
  ASSIGN_OR_RETURN(weights.key_norm, loader.LoadNorm(prefix + "k_norm", dim));
  ASSIGN_OR_RETURN(const auto bias, loader.ReadVector(prefix + "k_norm.bias", dim));
  ASSIGN_OR_RETURN(weights.key_norm_bias, loader.Upload(bias));
  if (indexer_.pools_keys) {
    const Slice gate = Replicated(prefix + "index_kpool_compress_gate", dim, hidden_size_);
    ASSIGN_OR_RETURN(weights.gate, loader.LoadMatrix({gate}, {.role = MatrixRole::kUnrounded}));
    ASSIGN_OR_RETURN(const auto offsets, loader.ReadTable(prefix + "index_kpool_compress_ape",
                                                          indexer_.group_tokens, dim));
    ASSIGN_OR_RETURN(weights.gate_offsets, loader.Upload(offsets));
  }
  const Slice queries = Replicated(prefix + "wq_b", indexer_.heads * dim, query_rank_);
  ASSIGN_OR_RETURN(weights.queries, loader.LoadLinear({queries}, {.role = MatrixRole::kQkv}));
  const Slice head_weights = Replicated(prefix + "weights_proj", indexer_.heads, hidden_size_);
  ASSIGN_OR_RETURN(
      weights.head_weights,
      loader.LoadLinear({head_weights}, {.role = MatrixRole::kUnrounded, .makes_logits = true}));
  return static_cast<int>(layers_.size()) - 1;
}

absl::Status Indexers::Allocate(LatentKernels& kernels, View angles, int max_tokens) {
  kernels_ = &kernels;
  angles_ = angles;
  const int dim = indexer_.head_dim;
  const DType dtype = backend_.traits().activation_dtype;
  ASSIGN_OR_RETURN(keys_, AllocateView(backend_, max_tokens, dim, dtype));
  if (indexer_.pools_keys) {
    ASSIGN_OR_RETURN(gates_, AllocateView(backend_, max_tokens, dim, dtype));
  }
  ASSIGN_OR_RETURN(queries_, AllocateView(backend_, max_tokens, indexer_.heads * dim, dtype));
  ASSIGN_OR_RETURN(head_weights_, AllocateView(backend_, max_tokens, indexer_.heads, DType::kF32));
  return absl::OkStatus();
}

void Indexers::WriteCache(const Pass& pass, int layer, View normed) {
  const Weights& weights = layers_[layer];
  const BatchView batch = pass.BatchFor(cache_class_);
  const CachedRows cache = pass.cache.rows(cache_class_, layer);
  const View keys = keys_.view.Rows(pass.rows());
  const View gates = gates_.view.Rows(pass.rows());
  weights.key.MatMul(pass, normed, keys);
  kernels_->Norm(keys, {weights.key_norm.get(), weights.key_norm_bias.get(), kKeyNormEpsilon},
                 keys);
  kernels_->Rotate(angles_, indexer_.interleaved_rope, /*heads=*/1, keys);
  if (indexer_.pools_keys) backend_.MatMul(normed, *weights.gate, gates);
  kernels_->Store(batch, keys, gates, cache);
  if (indexer_.pools_keys) kernels_->PoolKeys(batch, weights.gate_offsets.get(), cache);
}

void Indexers::Choose(const Pass& pass, int layer, View normed, View query_latents) {
  const View queries = queries_.view.Rows(pass.rows());
  const View head_weights = head_weights_.view.Rows(pass.rows());
  layers_[layer].queries.MatMul(pass, query_latents, queries);
  kernels_->Rotate(angles_, indexer_.interleaved_rope, indexer_.heads, queries);
  layers_[layer].head_weights.MatMul(pass, normed, head_weights);
  kernels_->Choose(pass.BatchFor(cache_class_), queries, head_weights,
                   pass.cache.rows(cache_class_, layer));
}

Cost Indexers::cost() const {
  const double dim = indexer_.head_dim;
  const double keys = indexer_.pools_keys ? 2 * dim : dim;
  return {.weights = hidden_size_ * (keys + indexer_.heads) + query_rank_ * dim * indexer_.heads,
          .context_reads = dim / indexer_.group_tokens,
          .context_products = indexer_.heads * dim / indexer_.group_tokens};
}

}  // namespace shardwell
