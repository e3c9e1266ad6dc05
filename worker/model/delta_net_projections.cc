#include "worker/model/delta_net_projections.h"

#include "base/status.h"
#include "worker/model/sharding.h"

namespace shardwell {
namespace {

constexpr TensorLoader::MatrixOptions kGivesFloats{.role = MatrixRole::kUnrounded,
                                                   .makes_logits = true};

// One matrix gives the convolution's inputs and z, and another gives b and a.
class QwenProjections final : public DeltaNetProjections {
 public:
  QwenProjections(const ModelConfig& config, const DeltaNetShape& shape, Backend& backend)
      : hidden_(config.hidden_size),
        net_(config.delta_net.value()),
        shape_(shape),
        backend_(backend) {}

  absl::Status LoadLayer(const std::string& prefix, TensorLoader& loader) override {
    std::vector<Slice> projections;
    for (const Range rows : OwnChannels(net_, shape_)) {
      projections.push_back(SplitOutputs(prefix + "in_proj_qkv", net_.channels(), hidden_, rows));
    }
    projections.push_back(SplitOutputs(prefix + "in_proj_z", net_.value_size(), hidden_,
                                       ScaleRange(shape_.value_heads, net_.value_dim)));
    const std::vector<Slice> gates = {
        SplitOutputs(prefix + "in_proj_b", net_.value_heads, hidden_, shape_.value_heads),
        SplitOutputs(prefix + "in_proj_a", net_.value_heads, hidden_, shape_.value_heads)};
    Weights& weights = layers_.emplace_back();
    ASSIGN_OR_RETURN(weights.projections,
                     loader.LoadLinear(projections, {.role = MatrixRole::kQkv}));
    ASSIGN_OR_RETURN(weights.gates, loader.LoadLinear(gates, kGivesFloats));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<float>> ReadConvolution(const std::string& prefix,
                                                     TensorLoader& loader) const override {
    return loader.ReadDepthwise(prefix + "conv1d.weight", net_.channels(), net_.conv_taps);
  }

  absl::Status Allocate(int max_tokens) override {
    ASSIGN_OR_RETURN(projected_, AllocateView(backend_, max_tokens,
                                              shape_.conv_columns() + shape_.output_columns(),
                                              backend_.traits().activation_dtype));
    ASSIGN_OR_RETURN(
        gates_, AllocateView(backend_, max_tokens, 2 * shape_.value_heads.size(), DType::kF32));
    return absl::OkStatus();
  }

  DeltaNetInputs Run(const Pass& pass, int layer, View normed) override {
    const View projected = projected_.view.Rows({0, normed.rows});
    const View gates = gates_.view.Rows({0, normed.rows});
    layers_[layer].projections.MatMul(pass, normed, projected);
    layers_[layer].gates.MatMul(pass, normed, gates);
    return {.projected = projected.Columns({0, shape_.conv_columns()}),
            .z = projected.Columns({shape_.conv_columns(), projected.cols}),
            .b = gates.PartOfColumns(0, 2),
            .a = gates.PartOfColumns(1, 2)};
  }

  double weights() const override {
    return hidden_ * (net_.channels() + net_.value_size() + 2.0 * net_.value_heads);
  }

 private:
  struct Weights {
    Linear projections;
    Linear gates;
  };

  const int hidden_;
  const DeltaNetConfig& net_;
  const DeltaNetShape& shape_;
  Backend& backend_;
  std::vector<Weights> layers_;
  OwnedView projected_;
  OwnedView gates_;
};

// Queries, keys and values have the same heads, and each has tensors of its own. Both a and z come
// through a bottleneck that is as wide as a head, whose first matrix every rank holds.
class KimiProjections final : public DeltaNetProjections {
 public:
  KimiProjections(const ModelConfig& config, const DeltaNetShape& shape, Backend& backend)
      : hidden_(config.hidden_size),
        net_(config.delta_net.value()),
        shape_(shape),
        backend_(backend) {}

  absl::Status LoadLayer(const std::string& prefix, TensorLoader& loader) override {
    const int dim = net_.value_dim;
    const auto own_heads = [&](const char* module, int inputs) {
      return SplitOutputs(prefix + module, net_.value_size(), inputs,
                          ScaleRange(shape_.value_heads, dim));
    };
    const TensorLoader::MatrixOptions unrounded{.role = MatrixRole::kUnrounded};
    Weights& weights = layers_.emplace_back();
    ASSIGN_OR_RETURN(weights.projected,
                     loader.LoadLinear({own_heads("q_proj", hidden_), own_heads("k_proj", hidden_),
                                        own_heads("v_proj", hidden_)},
                                       {.role = MatrixRole::kQkv}));
    ASSIGN_OR_RETURN(weights.b, loader.LoadLinear({SplitOutputs(prefix + "b_proj", net_.value_heads,
                                                                hidden_, shape_.value_heads)},
                                                  kGivesFloats));
    ASSIGN_OR_RETURN(weights.a_down,
                     loader.LoadLinear({Replicated(prefix + "f_a_proj", dim, hidden_)}, unrounded));
    ASSIGN_OR_RETURN(weights.a_up, loader.LoadLinear({own_heads("f_b_proj", dim)}, kGivesFloats));
    ASSIGN_OR_RETURN(weights.z_down,
                     loader.LoadLinear({Replicated(prefix + "g_a_proj", dim, hidden_)}, unrounded));
    ASSIGN_OR_RETURN(weights.z_up, loader.LoadLinear({own_heads("g_b_proj", dim)}, unrounded));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<float>> ReadConvolution(const std::string& prefix,
                                                     TensorLoader& loader) const override {
    std::vector<float> whole;
    for (const char* name : {"q_conv1d.weight", "k_conv1d.weight", "v_conv1d.weight"}) {
      ASSIGN_OR_RETURN(const auto part,
                       loader.ReadDepthwise(prefix + name, net_.value_size(), net_.conv_taps));
      whole.insert(whole.end(), part.begin(), part.end());
    }
    return whole;
  }

  absl::Status Allocate(int max_tokens) override {
    const DType dtype = backend_.traits().activation_dtype;
    ASSIGN_OR_RETURN(bottleneck_, AllocateView(backend_, max_tokens, net_.value_dim, dtype));
    ASSIGN_OR_RETURN(projected_, AllocateView(backend_, max_tokens, shape_.conv_columns(), dtype));
    ASSIGN_OR_RETURN(z_, AllocateView(backend_, max_tokens, shape_.output_columns(), dtype));
    ASSIGN_OR_RETURN(b_,
                     AllocateView(backend_, max_tokens, shape_.value_heads.size(), DType::kF32));
    ASSIGN_OR_RETURN(a_, AllocateView(backend_, max_tokens, shape_.decay_columns(), DType::kF32));
    return absl::OkStatus();
  }

  DeltaNetInputs Run(const Pass& pass, int layer, View normed) override {
    const Weights& weights = layers_[layer];
    const Range rows{0, normed.rows};
    const View bottleneck = bottleneck_.view.Rows(rows);
    const DeltaNetInputs inputs{projected_.view.Rows(rows), z_.view.Rows(rows), b_.view.Rows(rows),
                                a_.view.Rows(rows)};
    weights.projected.MatMul(pass, normed, inputs.projected);
    weights.b.MatMul(pass, normed, inputs.b);
    weights.a_down.MatMul(pass, normed, bottleneck);
    weights.a_up.MatMul(pass, bottleneck, inputs.a);
    weights.z_down.MatMul(pass, normed, bottleneck);
    weights.z_up.MatMul(pass, bottleneck, inputs.z);
    return inputs;
  }

  double weights() const override {
    return 1.0 * hidden_ * (net_.channels() + net_.value_heads) +
           2.0 * net_.value_dim * (hidden_ + net_.value_size());
  }

 private:
  // These are named for what they give in DeltaNetInputs.
  struct Weights {
    Linear projected;
    Linear b;
    Linear a_down;
    Linear a_up;
    Linear z_down;
    Linear z_up;
  };

  const int hidden_;
  const DeltaNetConfig& net_;
  const DeltaNetShape& shape_;
  Backend& backend_;
  std::vector<Weights> layers_;
  OwnedView bottleneck_;
  OwnedView projected_;
  OwnedView z_;
  OwnedView b_;
  OwnedView a_;
};

}  // namespace

std::unique_ptr<DeltaNetProjections> MakeDeltaNetProjections(const ModelConfig& config,
                                                             const DeltaNetShape& shape,
                                                             Backend& backend) {
  if (shape.channel_decays) return std::make_unique<KimiProjections>(config, shape, backend);
  return std::make_unique<QwenProjections>(config, shape, backend);
}

std::vector<Range> OwnChannels(const DeltaNetConfig& net, const DeltaNetShape& shape) {
  return {ScaleRange(shape.key_heads(), net.key_dim),
          ScaleRange(shape.key_heads(), net.key_dim, net.key_size()),
          ScaleRange(shape.value_heads, net.value_dim, 2 * net.key_size())};
}

}  // namespace shardwell
