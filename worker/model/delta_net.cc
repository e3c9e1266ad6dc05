#include "worker/model/delta_net.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "base/status.h"
#include "worker/model/row_parallel.h"

namespace shardwell {
namespace {

// Returns the columns or rows of a range of heads.
Range Scaled(Range heads, int width, int offset = 0) {
  return {offset + heads.begin * width, offset + heads.end * width};
}

// A pass runs its drafts on from a sequence's state, and stores nothing of them in it. It keeps
// only their inputs, which are far smaller than a state, and AcceptDrafts applies the accepted
// ones. The kernels are the same both times, so the state has the bits that it would have without
// drafts.
class DeltaNet final : public Mixer {
 public:
  DeltaNet(const ModelConfig& config, const Sharding& sharding, Backend& backend)
      : config_(config),
        net_(config.delta_net.value()),
        cache_class_(config.CacheClassOf({.is_recurrent = true})),
        shape_(DeltaNetShapeOf(config, sharding)),
        backend_(backend),
        output_(sharding.SharesOf(net_.value_heads, net_.value_dim), config.hidden_size, sharding,
                backend) {}

  absl::StatusOr<int> LoadLayer(const std::string& prefix, TensorLoader& loader) override {
    const int hidden = config_.hidden_size;
    std::vector<Slice> projections;
    for (const Range rows : OwnChannels()) {
      projections.push_back(SplitOutputs(prefix + "in_proj_qkv", all_channels(), hidden, rows));
    }
    projections.push_back(SplitOutputs(prefix + "in_proj_z", value_size(), hidden,
                                       Scaled(shape_.value_heads, net_.value_dim)));
    const std::vector<Slice> gates = {
        SplitOutputs(prefix + "in_proj_b", net_.value_heads, hidden, shape_.value_heads),
        SplitOutputs(prefix + "in_proj_a", net_.value_heads, hidden, shape_.value_heads)};
    Weights& weights = layers_.emplace_back();
    ASSIGN_OR_RETURN(weights.projections,
                     loader.LoadMatrix(projections, {.role = MatrixRole::kQkv}));
    ASSIGN_OR_RETURN(weights.gates,
                     loader.LoadMatrix(gates, {.role = MatrixRole::kRouter, .makes_logits = true}));
    ASSIGN_OR_RETURN(weights.convolution, LoadConvolution(prefix + "conv1d.weight", loader));
    RETURN_IF_ERROR(LoadDecay(prefix, loader, weights));
    // Unlike the model's other norms, this one adds no offset to its weights.
    ASSIGN_OR_RETURN(const auto norm, loader.ReadVector(prefix + "norm.weight", net_.value_dim));
    ASSIGN_OR_RETURN(weights.norm, loader.Upload(norm));
    ASSIGN_OR_RETURN(weights.output, loader.LoadMatrix({output_.SliceOf(prefix + "out_proj")}, {}));
    return static_cast<int>(layers_.size()) - 1;
  }

  absl::Status Allocate(const KvShape& /*shape*/, const BatchLimits& limits) override {
    ASSIGN_OR_RETURN(kernels_, backend_.CreateDeltaNet(shape_, limits));
    RETURN_IF_ERROR(
        AllocateInputs(limits.tokens, shape_.conv_columns() + shape_.output_columns(), inputs_));
    RETURN_IF_ERROR(output_.AllocateInputs(limits.tokens));
    RETURN_IF_ERROR(output_.AllocateOutputs(limits.tokens));
    max_drafts_ = limits.drafts;
    if (max_drafts_ == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(draft_rows_, backend_.Allocate(sizeof(int32_t) * max_drafts_));
    for (Weights& weights : layers_) {
      RETURN_IF_ERROR(AllocateInputs(max_drafts_, shape_.conv_columns(), weights.drafts));
    }
    return absl::OkStatus();
  }

  void Plan(const PassPlan& plan) override {
    std::vector<StateRun> states(plan.states.begin(), plan.states.end());
    for (size_t i = states.size(); i < plan.runs.size(); ++i) {
      const int first = i == 0 ? 0 : states.back().rows.end;
      states.push_back({.rows = {first, first + plan.runs[i].size()}, .from_zero = true});
    }
    kernels_->Plan(states);
    if (max_drafts_ == 0) return;
    std::vector<int32_t> draft_rows;
    for (const StateRun& run : plan.states) {
      const int kept = run.writes[run.write_count - 1].rows;
      for (int row = run.rows.begin + kept; row < run.rows.end; ++row) draft_rows.push_back(row);
    }
    drafts_ = static_cast<int>(draft_rows.size());
    draft_rows.resize(max_drafts_);
    backend_.Upload(draft_rows.data(), draft_rows_.get(), std::span(draft_rows).size_bytes());
  }

  void BeginPass(const Pass& /*pass*/) override {}

  absl::Status Run(const Pass& pass, int layer, View normed, View out) override {
    Advance(pass, layer, normed, output_.OwnInputs(pass.batch.tokens));
    return output_.Run(pass.collective, *layers_[layer].output, out);
  }

  void WriteCache(const Pass& pass, int layer, View normed) override {
    Advance(pass, layer, normed, /*out=*/View());
  }

  void AcceptDrafts(const KvCache& cache, std::span<const StateRun> accepted) override {
    kernels_->Plan(accepted);
    for (int layer = 0; layer < layers_.size(); ++layer) {
      kernels_->Run(Describe(layer), layers_[layer].drafts.FirstRows(accepted.back().rows.end),
                    cache.states(cache_class_), /*out=*/View());
    }
  }

  Cost cost() const override {
    const double outputs = all_channels() + 2.0 * value_size() + 2.0 * net_.value_heads;
    return {.weights = config_.hidden_size * outputs};
  }

 private:
  struct OwnedInputs {
    OwnedView projected;
    OwnedView gates;

    DeltaNetInputs FirstRows(int rows) const {
      return {projected.view.Rows({0, rows}), gates.view.Rows({0, rows})};
    }
  };

  struct Weights {
    std::unique_ptr<Matrix> projections;  // It gives DeltaNetInputs::projected.
    std::unique_ptr<Matrix> gates;
    Vector convolution;
    Vector decay_rates;
    Vector decay_biases;
    Vector norm;
    std::unique_ptr<Matrix> output;
    OwnedInputs drafts;  // The inputs of the last pass's drafts, without z.
  };

  // These are sizes in the whole model.
  int key_size() const { return net_.key_heads * net_.key_dim; }
  int value_size() const { return net_.value_heads * net_.value_dim; }
  int all_channels() const { return 2 * key_size() + value_size(); }

  // Returns this rank's queries, keys and values among the channels of the whole convolution.
  std::vector<Range> OwnChannels() const {
    return {Scaled(shape_.key_heads(), net_.key_dim),
            Scaled(shape_.key_heads(), net_.key_dim, key_size()),
            Scaled(shape_.value_heads, net_.value_dim, 2 * key_size())};
  }

  absl::StatusOr<Vector> LoadConvolution(const std::string& name, TensorLoader& loader) const {
    ASSIGN_OR_RETURN(const auto whole, loader.ReadDepthwise(name, all_channels(), net_.conv_taps));
    std::vector<float> own;
    for (int tap = 0; tap < net_.conv_taps; ++tap) {
      for (const Range channels : OwnChannels()) {
        for (int c = channels.begin; c < channels.end; ++c) {
          own.push_back(whole[c * net_.conv_taps + tap]);
        }
      }
    }
    return loader.Upload(own);
  }

  absl::Status LoadDecay(const std::string& prefix, TensorLoader& loader, Weights& weights) const {
    const auto upload_own = [&](std::span<const float> all) {
      return loader.Upload(all.subspan(shape_.value_heads.begin, shape_.value_heads.size()));
    };
    ASSIGN_OR_RETURN(auto rates, loader.ReadVector(prefix + "A_log", net_.value_heads));
    // Rounding from double makes C libraries that differ in the last bit agree.
    for (float& rate : rates) rate = static_cast<float>(std::exp(double{rate}));
    ASSIGN_OR_RETURN(weights.decay_rates, upload_own(rates));
    ASSIGN_OR_RETURN(const auto biases, loader.ReadVector(prefix + "dt_bias", net_.value_heads));
    ASSIGN_OR_RETURN(weights.decay_biases, upload_own(biases));
    return absl::OkStatus();
  }

  absl::Status AllocateInputs(int rows, int projected_columns, OwnedInputs& inputs) const {
    const DType dtype = backend_.traits().activation_dtype;
    ASSIGN_OR_RETURN(inputs.projected, AllocateView(backend_, rows, projected_columns, dtype));
    ASSIGN_OR_RETURN(inputs.gates,
                     AllocateView(backend_, rows, 2 * shape_.value_heads.size(), DType::kF32));
    return absl::OkStatus();
  }

  // Takes the batch's tokens through one layer, up to the output projection.
  void Advance(const Pass& pass, int layer, View normed, View out) {
    const DeltaNetInputs inputs = inputs_.FirstRows(pass.batch.tokens);
    backend_.MatMul(normed, *layers_[layer].projections, inputs.projected);
    backend_.MatMul(normed, *layers_[layer].gates, inputs.gates);
    KeepDraftInputs(pass.batch, inputs, layers_[layer].drafts);
    kernels_->Run(Describe(layer), inputs, pass.cache.states(cache_class_), out);
  }

  void KeepDraftInputs(const BatchView& batch, const DeltaNetInputs& inputs, OwnedInputs& kept) {
    if (batch.one_token_per_sequence) return;
    // A graph must copy as many rows as any batch of its size could need.
    const int count = backend_.traits().has_graphs ? std::min(batch.tokens, max_drafts_) : drafts_;
    if (count == 0) return;
    const RowMoves moves{.count = count, .from = static_cast<const int32_t*>(draft_rows_.get())};
    backend_.CopyRows(inputs.projected, moves, kept.projected.view);
    backend_.CopyRows(inputs.gates, moves, kept.gates.view);
  }

  DeltaNetLayer Describe(int layer) const {
    const Weights& weights = layers_[layer];
    return {.index = layer,
            .conv_weights = weights.convolution.get(),
            .decay_rates = weights.decay_rates.get(),
            .decay_biases = weights.decay_biases.get(),
            .norm_weight = weights.norm.get(),
            .norm_epsilon = config_.norm_epsilon};
  }

  const ModelConfig& config_;
  const DeltaNetConfig& net_;
  const int cache_class_;
  const DeltaNetShape shape_;
  Backend& backend_;
  RowParallel output_;
  std::vector<Weights> layers_;
  std::unique_ptr<DeltaNetKernels> kernels_;
  OwnedInputs inputs_;
  int max_drafts_ = 0;
  int drafts_ = 0;     // The number of drafts in the planned pass.
  Buffer draft_rows_;  // Their rows in the batch, padded with row 0 to max_drafts_.
};

}  // namespace

std::unique_ptr<Mixer> MakeDeltaNet(const ModelConfig& config, const Sharding& sharding,
                                    Backend& backend) {
  return std::make_unique<DeltaNet>(config, sharding, backend);
}

DeltaNetShape DeltaNetShapeOf(const ModelConfig& config, const Sharding& sharding) {
  const DeltaNetConfig& net = config.delta_net.value();
  const auto layers = std::ranges::count_if(config.layers, &LayerConfig::is_recurrent);
  return {.layers = static_cast<int>(layers),
          .value_heads = sharding.Share(net.value_heads),
          .values_per_key = net.value_heads / net.key_heads,
          .key_dim = net.key_dim,
          .value_dim = net.value_dim,
          .taps = net.conv_taps};
}

}  // namespace shardwell
