#include "worker/model/delta_net.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "base/status.h"
#include "worker/model/delta_net_projections.h"
#include "worker/model/row_parallel.h"

namespace shardwell {
namespace {

// A pass runs its drafts on from a sequence's state, and stores nothing of them in it. It keeps
// only their inputs, which are far smaller than a state, and AcceptDrafts applies the accepted
// ones. The kernels are the same both times, so the state has the bits that it would have without
// drafts.
class DeltaNet final : public Mixer {
 public:
  DeltaNet(const ModelConfig& config, const Sharding& sharding, Backend& backend)
      : config_(config),
        net_(config.delta_net.value()),
        shape_(DeltaNetShapeOf(config, sharding)),
        backend_(backend),
        projections_(MakeDeltaNetProjections(config, shape_, backend)),
        output_(sharding.SharesOf(net_.value_heads, net_.value_dim), config.hidden_size, sharding,
                backend) {}

  absl::StatusOr<int> LoadLayer(const std::string& prefix, TensorLoader& loader) override {
    RETURN_IF_ERROR(projections_->LoadLayer(prefix, loader));
    Weights& weights = layers_.emplace_back();
    ASSIGN_OR_RETURN(weights.convolution, LoadConvolution(prefix, loader));
    RETURN_IF_ERROR(LoadDecay(prefix, loader, weights));
    // Unlike the model's other norms, this one adds no offset to its weights.
    const TensorNames& names = config_.tensors;
    ASSIGN_OR_RETURN(const auto norm,
                     loader.ReadVector(prefix + names.recurrent_norm + ".weight", net_.value_dim));
    ASSIGN_OR_RETURN(weights.norm, loader.Upload(norm));
    ASSIGN_OR_RETURN(weights.output,
                     loader.LoadLinear({output_.SliceOf(prefix + names.recurrent_output)}, {}));
    return static_cast<int>(layers_.size()) - 1;
  }

  absl::Status Allocate(const KvShape& /*shape*/, const BatchLimits& limits) override {
    ASSIGN_OR_RETURN(kernels_, backend_.CreateDeltaNet(shape_, limits));
    RETURN_IF_ERROR(projections_->Allocate(limits.tokens));
    RETURN_IF_ERROR(output_.AllocateInputs(limits.tokens));
    RETURN_IF_ERROR(output_.AllocateOutputs(limits.tokens));
    max_drafts_ = limits.drafts;
    if (max_drafts_ == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(draft_rows_, backend_.Allocate(sizeof(int32_t) * max_drafts_));
    for (Weights& weights : layers_) RETURN_IF_ERROR(AllocateDrafts(weights.drafts));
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
    return output_.Run(pass, layers_[layer].output, out);
  }

  void WriteCache(const Pass& pass, int layer, View normed) override {
    Advance(pass, layer, normed, /*out=*/View());
  }

  void AcceptDrafts(const KvCache& cache, std::span<const StateRun> accepted) override {
    kernels_->Plan(accepted);
    for (int layer = 0; layer < layers_.size(); ++layer) {
      kernels_->Run(Describe(layer), layers_[layer].drafts.FirstRows(accepted.back().rows.end),
                    cache.states(), /*out=*/View());
    }
  }

  Cost cost() const override {
    return {.weights = projections_->weights() + 1.0 * config_.hidden_size * net_.value_size()};
  }

 private:
  // The inputs of the last pass's drafts to one layer, without z.
  struct DraftInputs {
    OwnedView projected;
    OwnedView b;
    OwnedView a;

    DeltaNetInputs FirstRows(int count) const {
      const Range rows{0, count};
      return {
          .projected = projected.view.Rows(rows), .b = b.view.Rows(rows), .a = a.view.Rows(rows)};
    }
  };

  struct Weights {
    Vector convolution;
    Vector decay_rates;
    Vector decay_biases;
    Vector norm;
    Linear output;
    DraftInputs drafts;
  };

  absl::StatusOr<Vector> LoadConvolution(const std::string& prefix, TensorLoader& loader) const {
    ASSIGN_OR_RETURN(const auto whole, projections_->ReadConvolution(prefix, loader));
    std::vector<float> own;
    for (int tap = 0; tap < net_.conv_taps; ++tap) {
      for (const Range channels : OwnChannels(net_, shape_)) {
        for (int c = channels.begin; c < channels.end; ++c) {
          own.push_back(whole[c * net_.conv_taps + tap]);
        }
      }
    }
    return loader.Upload(own);
  }

  absl::Status LoadDecay(const std::string& prefix, TensorLoader& loader, Weights& weights) const {
    const auto upload_own = [&](std::span<const float> all) {
      const size_t width = all.size() / net_.value_heads;
      return loader.Upload(
          all.subspan(shape_.value_heads.begin * width, shape_.value_heads.size() * width));
    };
    ASSIGN_OR_RETURN(auto rates, loader.ReadVector(prefix + "A_log", net_.value_heads));
    // Rounding from double makes C libraries that differ in the last bit agree.
    for (float& rate : rates) rate = static_cast<float>(std::exp(double{rate}));
    ASSIGN_OR_RETURN(weights.decay_rates, upload_own(rates));
    ASSIGN_OR_RETURN(const auto biases, loader.ReadVector(prefix + "dt_bias",
                                                          net_.value_heads * shape_.head_decays()));
    ASSIGN_OR_RETURN(weights.decay_biases, upload_own(biases));
    return absl::OkStatus();
  }

  absl::Status AllocateDrafts(DraftInputs& inputs) const {
    const DType dtype = backend_.traits().activation_dtype;
    ASSIGN_OR_RETURN(inputs.projected,
                     AllocateView(backend_, max_drafts_, shape_.conv_columns(), dtype));
    ASSIGN_OR_RETURN(inputs.b,
                     AllocateView(backend_, max_drafts_, shape_.value_heads.size(), DType::kF32));
    ASSIGN_OR_RETURN(inputs.a,
                     AllocateView(backend_, max_drafts_, shape_.decay_columns(), DType::kF32));
    return absl::OkStatus();
  }

  // Takes the batch's tokens through one layer, up to the output projection.
  void Advance(const Pass& pass, int layer, View normed, View out) {
    const DeltaNetInputs inputs = projections_->Run(pass, layer, normed);
    KeepDraftInputs(pass.batch, inputs, layers_[layer].drafts);
    kernels_->Run(Describe(layer), inputs, pass.cache.states(), out);
  }

  void KeepDraftInputs(const BatchView& batch, const DeltaNetInputs& inputs, DraftInputs& kept) {
    if (batch.one_token_per_sequence) return;
    // A graph must copy as many rows as any batch of its size could need.
    const int count = backend_.traits().has_graphs ? std::min(batch.tokens, max_drafts_) : drafts_;
    if (count == 0) return;
    const RowMoves moves{.count = count, .from = static_cast<const int32_t*>(draft_rows_.get())};
    backend_.CopyRows(inputs.projected, moves, kept.projected.view);
    backend_.CopyRows(inputs.b, moves, kept.b.view);
    backend_.CopyRows(inputs.a, moves, kept.a.view);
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
  const DeltaNetShape shape_;
  Backend& backend_;
  const std::unique_ptr<DeltaNetProjections> projections_;
  RowParallel output_;
  std::vector<Weights> layers_;
  std::unique_ptr<DeltaNetKernels> kernels_;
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
          .taps = net.conv_taps,
          .channel_decays = net.channel_decays,
          .min_log_decay = net.min_log_decay};
}

}  // namespace shardwell
