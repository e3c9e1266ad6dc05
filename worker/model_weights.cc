#include "worker/model_weights.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "base/status.h"

namespace shardwell {
namespace {

// One line of the sharding table: a module's weight [outputs, inputs], and this rank's part of it.
struct Slice {
  std::string module;
  int outputs;
  int inputs;
  Range rows;
  Range cols;

  TensorSpec weight() const { return {module + ".weight", outputs, inputs}; }
  TensorSpec bias() const { return {module + ".bias", 1, outputs, /*is_vector=*/true}; }
};

// Each rank computes some of the outputs.
Slice ColumnParallel(std::string module, int outputs, int inputs, Range rows) {
  return {std::move(module), outputs, inputs, rows, {0, inputs}};
}

// Each rank has some of the inputs, and the ranks' outputs are summed.
Slice RowParallel(std::string module, int outputs, int inputs, Range cols) {
  return {std::move(module), outputs, inputs, {0, outputs}, cols};
}

class Loader {
 public:
  Loader(const ModelConfig& config, const Sharding& sharding, const WeightSource& source,
         std::optional<DType> dtype, Backend& backend)
      : config_(config), sharding_(sharding), source_(source), dtype_(dtype), backend_(backend) {
    for (std::string& name : source.StoredNames()) unused_.insert(std::move(name));
  }

  // In the order of use, so that a backend can lay the matrices out as one stream.
  absl::StatusOr<ModelWeights> Load() {
    ModelWeights weights;
    for (size_t i = 0; i < config_.layers.size(); ++i) {
      ASSIGN_OR_RETURN(weights.layers.emplace_back(),
                       LoadLayer(absl::StrCat("model.layers.", i, ".")));
    }
    ASSIGN_OR_RETURN(weights.final_norm, LoadNorm("model.norm", config_.hidden_size));
    RETURN_IF_ERROR(LoadVocabulary(weights));
    ASSIGN_OR_RETURN(weights.rope_frequencies, Upload(config_.rope.inverse_frequencies));
    weights.bytes = bytes_;
    // Old checkpoints store RoPE's frequencies, which follow from the config.
    std::erase_if(unused_, [](const auto& name) { return name.ends_with("rotary_emb.inv_freq"); });
    if (!unused_.empty()) {
      return Invalid("the checkpoint has tensor ", *unused_.begin(), " (and ", unused_.size() - 1,
                     " more), which a ", config_.model_type, " model with this config.json lacks");
    }
    return weights;
  }

 private:
  absl::StatusOr<LayerWeights> LoadLayer(const std::string& prefix) {
    const int hidden = config_.hidden_size;
    const int dim = config_.head_dim;
    const int mlp = config_.intermediate_size;
    const int all_queries = config_.num_heads * dim;
    const int all_kv = config_.num_kv_heads * dim;
    const Range queries{sharding_.query_heads.begin * dim, sharding_.query_heads.end * dim};
    const Range kv{sharding_.kv_heads.begin * dim, sharding_.kv_heads.end * dim};
    const std::vector<Slice> qkv = {
        ColumnParallel(prefix + "self_attn.q_proj", all_queries, hidden, queries),
        ColumnParallel(prefix + "self_attn.k_proj", all_kv, hidden, kv),
        ColumnParallel(prefix + "self_attn.v_proj", all_kv, hidden, kv)};
    const Slice output = RowParallel(prefix + "self_attn.o_proj", hidden, all_queries, queries);
    const std::vector<Slice> gate_up = {
        ColumnParallel(prefix + "mlp.gate_proj", mlp, hidden, sharding_.mlp_units),
        ColumnParallel(prefix + "mlp.up_proj", mlp, hidden, sharding_.mlp_units)};
    const Slice down = RowParallel(prefix + "mlp.down_proj", hidden, mlp, sharding_.mlp_units);

    LayerWeights layer;
    ASSIGN_OR_RETURN(layer.attention_norm, LoadNorm(prefix + "input_layernorm", hidden));
    ASSIGN_OR_RETURN(layer.qkv, LoadMatrix(qkv, config_.qkv_bias));
    if (config_.qk_norm) {
      ASSIGN_OR_RETURN(layer.query_norm, LoadNorm(prefix + "self_attn.q_norm", dim));
      ASSIGN_OR_RETURN(layer.key_norm, LoadNorm(prefix + "self_attn.k_norm", dim));
    }
    ASSIGN_OR_RETURN(layer.output, LoadMatrix({output}, config_.output_bias));
    ASSIGN_OR_RETURN(layer.mlp_norm, LoadNorm(prefix + "post_attention_layernorm", hidden));
    ASSIGN_OR_RETURN(layer.gate_up, LoadMatrix(gate_up, config_.mlp_bias));
    ASSIGN_OR_RETURN(layer.down, LoadMatrix({down}, config_.mlp_bias));
    return layer;
  }

  // As in transformers, a tied model may store either table; if it stores both, both are used.
  absl::Status LoadVocabulary(ModelWeights& weights) {
    const auto table = [this](const char* module) {
      return ColumnParallel(module, config_.vocab_size, config_.hidden_size, sharding_.vocab());
    };
    const Slice head = table("lm_head");
    const Slice embedding = table("model.embed_tokens");
    const bool has_head = unused_.contains(head.weight().name);
    const bool shared =
        config_.tied_embeddings && !(has_head && unused_.contains(embedding.weight().name));
    ASSIGN_OR_RETURN(weights.head, LoadMatrix({shared && !has_head ? embedding : head}, false));
    weights.embedding = weights.head;
    if (!shared) {
      ASSIGN_OR_RETURN(weights.embedding, LoadMatrix({embedding}, false));
    }
    return absl::OkStatus();
  }

  // Stacks the slices' rows.
  absl::StatusOr<std::unique_ptr<Matrix>> LoadMatrix(const std::vector<Slice>& slices,
                                                     bool has_bias) {
    MatrixSource matrix{.inputs = slices[0].cols.size()};
    std::vector<float> bias;
    for (const Slice& slice : slices) {
      ASSIGN_OR_RETURN(const DType stored, source_.Describe(slice.weight()));
      unused_.erase(slice.weight().name);
      // Slices of different types meet in float32, which holds them all exactly.
      const bool mixed = matrix.outputs > 0 && stored != matrix.dtype;
      matrix.dtype = dtype_.value_or(mixed ? DType::kF32 : stored);
      matrix.outputs += slice.rows.size();
      if (!has_bias) continue;
      ASSIGN_OR_RETURN(std::vector<float> part, ReadVector(slice.bias(), slice.rows));
      // Where the ranks' outputs are summed, only the first adds the bias.
      if (slice.cols.begin > 0) std::ranges::fill(part, 0.0F);
      bias.insert(bias.end(), part.begin(), part.end());
    }
    const size_t row_bytes = matrix.inputs * SizeOf(matrix.dtype);
    matrix.bias = bias;
    matrix.read = [&](Range wanted, void* out) {
      int first = 0;  // The slice's first row in the stack.
      for (const Slice& slice : slices) {
        const Range part{std::max(wanted.begin, first),
                         std::min(wanted.end, first + slice.rows.size())};
        const int shift = slice.rows.begin - first;
        first += slice.rows.size();
        if (part.size() <= 0) continue;
        RETURN_IF_ERROR(source_.Read(
            slice.weight(), {part.begin + shift, part.end + shift}, slice.cols, matrix.dtype,
            static_cast<char*>(out) + (part.begin - wanted.begin) * row_bytes));
      }
      return absl::OkStatus();
    };
    bytes_ += static_cast<int64_t>(matrix.outputs * row_bytes);
    return backend_.LoadMatrix(matrix);
  }

  absl::StatusOr<Vector> LoadNorm(const std::string& module, int size) {
    ASSIGN_OR_RETURN(const auto values,
                     ReadVector({module + ".weight", 1, size, /*is_vector=*/true}, {0, size}));
    return Upload(values);
  }

  absl::StatusOr<std::vector<float>> ReadVector(const TensorSpec& tensor, Range part) {
    std::vector<float> values(part.size());
    RETURN_IF_ERROR(source_.Read(tensor, {0, 1}, part, DType::kF32, values.data()));
    unused_.erase(tensor.name);
    return values;
  }

  absl::StatusOr<Vector> Upload(std::span<const float> values) {
    ASSIGN_OR_RETURN(const Buffer buffer, backend_.Allocate(values.size_bytes()));
    backend_.Upload(values.data(), buffer.get(), values.size_bytes());
    bytes_ += static_cast<int64_t>(values.size_bytes());
    return std::static_pointer_cast<const float>(buffer);
  }

  const ModelConfig& config_;
  const Sharding& sharding_;
  const WeightSource& source_;
  const std::optional<DType> dtype_;
  Backend& backend_;
  std::set<std::string> unused_;
  int64_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<ModelWeights> LoadWeights(const ModelConfig& config, const Sharding& sharding,
                                         const WeightSource& source, std::optional<DType> dtype,
                                         Backend& backend) {
  return Loader(config, sharding, source, dtype, backend).Load();
}

}  // namespace shardwell
