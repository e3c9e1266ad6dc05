// The sharding table.
#include "worker/model/model_weights.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "base/status.h"

namespace shardwell {
namespace {

class Table {
 public:
  Table(const ModelConfig& config, const Sharding& sharding, TensorLoader& loader)
      : config_(config), sharding_(sharding), loader_(loader) {}

  // In the order of use, so that a backend can lay the matrices out as one stream.
  absl::StatusOr<LayerWeights> LoadLayer(const std::string& prefix, const LayerConfig& config) {
    LayerWeights layer{.config = config};
    ASSIGN_OR_RETURN(layer.attention_norm, LoadNorm(prefix + "input_layernorm"));
    RETURN_IF_ERROR(LoadAttention(prefix + "self_attn.", layer));
    ASSIGN_OR_RETURN(layer.mlp_norm, LoadNorm(prefix + "post_attention_layernorm"));
    if (config_.norms_outputs) {
      layer.attention_output_norm = layer.mlp_norm;
      ASSIGN_OR_RETURN(layer.mlp_norm, LoadNorm(prefix + "pre_feedforward_layernorm"));
      ASSIGN_OR_RETURN(layer.mlp_output_norm, LoadNorm(prefix + "post_feedforward_layernorm"));
      ASSIGN_OR_RETURN(const auto scale, loader_.ReadVector(prefix + "layer_scalar", 1));
      layer.scale = scale[0];
    }
    if (config.routed) {
      RETURN_IF_ERROR(LoadRouted(prefix + "mlp.", layer));
    } else {
      ASSIGN_OR_RETURN(layer.dense, LoadMlp(prefix + "mlp.", config_.intermediate_size));
    }
    return layer;
  }

  absl::StatusOr<MtpWeights> LoadMtp(const std::string& prefix) {
    MtpWeights mtp;
    ASSIGN_OR_RETURN(mtp.embedding_norm, LoadNorm(prefix + "enorm"));
    ASSIGN_OR_RETURN(mtp.state_norm, LoadNorm(prefix + "hnorm"));
    ASSIGN_OR_RETURN(mtp.join,
                     loader_.LoadMatrix({Replicated(prefix + "eh_proj", hidden_, 2 * hidden_)}));
    ASSIGN_OR_RETURN(mtp.layer, LoadLayer(prefix, config_.mtp_layer.value()));
    ASSIGN_OR_RETURN(mtp.final_norm, LoadNorm(prefix + "shared_head.norm"));
    return mtp;
  }

  // As in transformers, a tied model may store either table; if it stores both, both are used.
  // Returns the head's slice.
  absl::StatusOr<Slice> LoadVocabulary(ModelWeights& weights) {
    const auto table = [this](std::string module) {
      return ColumnParallel(std::move(module), config_.vocab_size, hidden_,
                            sharding_.Share(config_.vocab_size));
    };
    Slice head = table("lm_head");
    const Slice embedding = table(config_.tensor_prefix + "embed_tokens");
    const bool has_head = loader_.unused().contains(head.weight().name);
    const bool shared = config_.tied_embeddings &&
                        !(has_head && loader_.unused().contains(embedding.weight().name));
    if (shared && !has_head) head = embedding;
    ASSIGN_OR_RETURN(weights.head, loader_.LoadMatrix({head}));
    weights.embedding = weights.head;
    if (!shared) {
      ASSIGN_OR_RETURN(weights.embedding, loader_.LoadMatrix({embedding}));
    }
    return head;
  }

  absl::StatusOr<std::unique_ptr<Matrix>> LoadDraftRows(const Slice& head) {
    const Range own = sharding_.Share(static_cast<int>(config_.draft_tokens.size()));
    std::vector<Slice> rows;
    for (TokenId token : std::span(config_.draft_tokens).subspan(own.begin, own.size())) {
      rows.emplace_back(head).rows = {token, token + 1};
    }
    return loader_.LoadMatrix(rows);
  }

  absl::StatusOr<Vector> LoadNorm(const std::string& module) {
    return loader_.LoadVector(module + ".weight", hidden_);
  }

 private:
  absl::Status LoadAttention(const std::string& prefix, LayerWeights& layer) {
    const AttentionConfig& attention = config_.attention[layer.config.layer_class];
    const int dim = attention.head_dim;
    const auto dims = [dim](Range heads) { return Range{heads.begin * dim, heads.end * dim}; };
    const int all_queries = config_.num_heads * dim;
    const Range queries = dims(sharding_.query_heads);
    const Range kv = dims(sharding_.KvShareOf(attention.kv_heads).heads);
    std::vector<Slice> qkv = {
        ColumnParallel(prefix + "q_proj", all_queries, hidden_, queries),
        ColumnParallel(prefix + "k_proj", attention.kv_heads * dim, hidden_, kv)};
    if (attention.projection == AttentionProjection::kFull) {
      qkv.push_back(ColumnParallel(prefix + "v_proj", attention.kv_heads * dim, hidden_, kv));
    } else if (loader_.unused().contains(prefix + "v_proj.weight")) {
      return Invalid("config.json sets `attention_k_eq_v`, but the checkpoint has ", prefix,
                     "v_proj.weight; only a model trained with one projection can share it");
    }
    ASSIGN_OR_RETURN(layer.qkv, loader_.LoadMatrix(qkv, config_.qkv_bias));
    if (config_.qk_norm) {
      ASSIGN_OR_RETURN(layer.query_norm, loader_.LoadVector(prefix + "q_norm.weight", dim));
      ASSIGN_OR_RETURN(layer.key_norm, loader_.LoadVector(prefix + "k_norm.weight", dim));
    }
    const Slice output = RowParallel(prefix + "o_proj", hidden_, all_queries, queries);
    ASSIGN_OR_RETURN(layer.output, loader_.LoadMatrix({output}, config_.output_bias));
    return absl::OkStatus();
  }

  std::vector<Slice> GateUp(const std::string& prefix, int units) const {
    return {ColumnParallel(prefix + "gate_proj", units, hidden_, sharding_.Share(units)),
            ColumnParallel(prefix + "up_proj", units, hidden_, sharding_.Share(units))};
  }

  std::vector<Slice> Down(const std::string& prefix, int units) const {
    return {RowParallel(prefix + "down_proj", hidden_, units, sharding_.Share(units))};
  }

  absl::StatusOr<MlpWeights> LoadMlp(const std::string& prefix, int units) {
    MlpWeights mlp{.units = sharding_.Share(units).size()};
    ASSIGN_OR_RETURN(mlp.gate_up, loader_.LoadMatrix(GateUp(prefix, units), config_.mlp_bias));
    ASSIGN_OR_RETURN(mlp.down, loader_.LoadMatrix(Down(prefix, units), config_.mlp_bias));
    return mlp;
  }

  // Every rank has some units of every expert, so all have as much to do whatever is chosen.
  absl::Status LoadRouted(const std::string& prefix, LayerWeights& layer) {
    const int count = config_.routing.experts;
    if (config_.shared_expert_size > 0) {
      ASSIGN_OR_RETURN(layer.dense,
                       LoadMlp(prefix + "shared_experts.", config_.shared_expert_size));
    }
    // A router is small, and its rounding would change which experts run.
    ASSIGN_OR_RETURN(layer.router,
                     loader_.LoadUnquantized(Replicated(prefix + "gate", count, hidden_)));
    if (config_.routing.sigmoid) {
      const std::string name = prefix + "gate.e_score_correction_bias";
      ASSIGN_OR_RETURN(const auto bias, loader_.ReadVector(name, count));
      if (!std::ranges::all_of(bias, [](float x) { return std::abs(x) < 1e30F; })) {
        return Invalid("tensor ", name, " is not finite");
      }
      ASSIGN_OR_RETURN(layer.router_bias, loader_.LoadVector(name, count));
    }
    std::vector<std::vector<Slice>> gate_ups;
    std::vector<std::vector<Slice>> downs;
    for (int e = 0; e < count; ++e) {
      const std::string expert = absl::StrCat(prefix, "experts.", e, ".");
      gate_ups.push_back(GateUp(expert, config_.expert_size));
      downs.push_back(Down(expert, config_.expert_size));
    }
    layer.experts.units = sharding_.Share(config_.expert_size).size();
    ASSIGN_OR_RETURN(layer.experts.gate_up, loader_.LoadExperts(gate_ups));
    ASSIGN_OR_RETURN(layer.experts.down, loader_.LoadExperts(downs));
    return absl::OkStatus();
  }

  const ModelConfig& config_;
  const Sharding& sharding_;
  TensorLoader& loader_;
  const int hidden_ = config_.hidden_size;
};

std::string LayerPrefix(std::string_view model, size_t index) {
  return absl::StrCat(model, "layers.", index, ".");
}

bool IsSkipped(const ModelConfig& config, std::string_view name) {
  // Old checkpoints store RoPE's frequencies, which follow from the config.
  if (name.ends_with("rotary_emb.inv_freq")) return true;
  // A head that is not in use, and a head's copies of the model's two tables.
  for (int i = 0; i < config.mtp_layers; ++i) {
    if (name.starts_with(LayerPrefix("model.", config.layers.size() + i))) return true;
  }
  return config.text_only_part && !name.starts_with(config.tensor_prefix) &&
         (absl::StrContains(name, "vision") || absl::StrContains(name, "audio"));
}

}  // namespace

bool ModelWeights::MakesLogits(const Matrix* matrix) const {
  const auto routes = [matrix](const LayerWeights& layer) { return layer.router.get() == matrix; };
  if (mtp && (mtp->head.get() == matrix || routes(mtp->layer))) return true;
  return head.get() == matrix || std::ranges::any_of(layers, routes);
}

absl::StatusOr<ModelWeights> LoadWeights(const ModelConfig& config, const Sharding& sharding,
                                         const WeightSources& sources, WeightFormat format,
                                         Backend& backend, const MatrixObserver& observer) {
  TensorLoader loader(sources.model, format, backend, observer);
  Table table(config, sharding, loader);
  ModelWeights weights;
  for (size_t i = 0; i < config.layers.size(); ++i) {
    ASSIGN_OR_RETURN(weights.layers.emplace_back(),
                     table.LoadLayer(LayerPrefix(config.tensor_prefix, i), config.layers[i]));
  }
  ASSIGN_OR_RETURN(weights.final_norm, table.LoadNorm(config.tensor_prefix + "norm"));
  ASSIGN_OR_RETURN(const Slice head, table.LoadVocabulary(weights));
  std::set<std::string>& unused = loader.unused();
  std::erase_if(unused, [&config](const std::string& name) { return IsSkipped(config, name); });
  if (!unused.empty()) {
    return Invalid("the checkpoint has tensor ", *unused.begin(), " (and ", unused.size() - 1,
                   " more), which a ", config.model_type, " model with this config.json lacks");
  }
  if (config.mtp_layer) {
    TensorLoader own(sources.mtp != nullptr ? *sources.mtp : sources.model, format, backend,
                     observer);
    auto mtp = Table(config, sharding, own).LoadMtp(LayerPrefix("model.", config.layers.size()));
    RETURN_IF_ERROR(Annotate(mtp.status(), "the MTP head"));
    // A rank needs at least one of the tokens.
    if (config.draft_tokens.size() >= sharding.size) {
      ASSIGN_OR_RETURN(mtp->head, table.LoadDraftRows(head));
    }
    weights.mtp = *std::move(mtp);
    weights.bytes = own.bytes();
  }
  weights.bytes += loader.bytes();
  return weights;
}

}  // namespace shardwell
