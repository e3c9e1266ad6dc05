#include "worker/model/experts.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "worker/model/dense_mlp.h"

namespace shardwell {
namespace {

class Experts final : public FeedForward {
 public:
  Experts(const ModelConfig& config, const Sharding& sharding, Backend& backend)
      : config_(config),
        sharding_(sharding),
        backend_(backend),
        shared_expert_(config, config.shared_expert_size, sharding, backend),
        down_(sharding.MlpSharesOf(config.expert_size), config.hidden_size, sharding, backend) {}

  absl::StatusOr<int> LoadLayer(const std::string& prefix, TensorLoader& loader) override {
    if (has_shared_expert()) {
      const std::string shared_prefix = prefix + config_.tensors.shared_expert + ".";
      RETURN_IF_ERROR(shared_expert_.LoadLayer(shared_prefix, loader).status());
    }
    Weights& weights = layers_.emplace_back();
    RETURN_IF_ERROR(LoadRouter(prefix, loader, weights));
    RETURN_IF_ERROR(LoadRoutedExperts(prefix, loader, weights));
    return static_cast<int>(layers_.size()) - 1;
  }

  absl::Status Allocate(int max_tokens) override {
    if (layers_.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(shared_expert_.Allocate(max_tokens));
    ASSIGN_OR_RETURN(routes_, AllocateRoutes(backend_, config_.routing, max_tokens));
    const int logits = config_.routing.experts + (config_.gates_shared_expert ? 1 : 0);
    ASSIGN_OR_RETURN(router_logits_, AllocateView(backend_, max_tokens, logits, DType::kF32));
    const int rows = routes_.routes.rows();
    const int units = own_units().size();
    const DType activation_dtype = backend_.traits().activation_dtype;
    ASSIGN_OR_RETURN(expert_rows_,
                     AllocateView(backend_, rows, config_.hidden_size, activation_dtype));
    ASSIGN_OR_RETURN(gate_up_, AllocateView(backend_, rows, 2 * units, activation_dtype));
    RETURN_IF_ERROR(down_.AllocateOutputs(max_tokens));
    if (!sharding_.whole_experts) return down_.AllocateInputs(rows);
    ASSIGN_OR_RETURN(activated_, AllocateView(backend_, rows, units, activation_dtype));
    return absl::OkStatus();
  }

  // A rank adds up its part of all of a token's experts first, so the ranks combine only once.
  absl::Status Run(const Pass& pass, int layer, const FeedForwardInput& in, View out) override {
    const View normed = in.normed;
    const View own_outputs = down_.OwnOutputs(out);
    if (has_shared_expert()) {
      RETURN_IF_ERROR(shared_expert_.RunOwnPart(pass, layer, normed, own_outputs));
    }
    const Weights& weights = layers_[layer];
    Routes routes = ChooseExperts(pass, weights, in.routed.cols > 0 ? in.routed : normed);
    if (config_.gates_shared_expert) {
      const View logits = router_logits_.view.Rows(pass.rows());
      backend_.MultiplyBySigmoid(logits.Columns({routes.experts, logits.cols}), own_outputs);
    }
    const Range choices{0, routes.rows()};
    backend_.GatedMatMulExperts(
        config_.gating, normed, *weights.gate_up, weights.gate_up_biases.get(), routes,
        {expert_rows_.view.Rows(choices), gate_up_.view.Rows(choices)},
        sharding_.whole_experts ? activated_.view.Rows(choices) : down_.OwnInputs(choices.end));
    ASSIGN_OR_RETURN(const View results, sharding_.whole_experts
                                             ? FinishWholeExperts(pass, weights, routes)
                                             : FinishSlicedExperts(pass, weights, routes));
    backend_.SumExperts(results, routes, /*accumulate=*/has_shared_expert(), own_outputs);
    return down_.Combine(pass.collective, out);
  }

  Cost cost() const override {
    const double routed =
        3.0 * config_.hidden_size * config_.expert_size * config_.routing.per_token;
    return {.weights = routed + shared_expert_.cost().weights, .expert_weights = routed};
  }

 private:
  struct Weights {
    Linear router;
    Vector router_bias;  // Null if the family has none.
    std::unique_ptr<Matrix> gate_up;
    std::unique_ptr<Matrix> down;
    // These are for the experts that this rank holds, and are null if the family has none.
    Vector gate_up_biases;
    Vector down_biases;
    Vector output_scales;
  };

  // Whether the model has an expert that every token takes. The ranks always slice that one.
  bool has_shared_expert() const { return config_.shared_expert_size > 0; }

  // These return the routed experts that this rank holds, and which of their units it computes.
  Range own_experts() const {
    const int experts = config_.routing.experts;
    return sharding_.whole_experts ? sharding_.Share(experts) : Range{0, experts};
  }
  Range own_units() const {
    const int units = config_.expert_size;
    return sharding_.whole_experts ? Range{0, units} : sharding_.MlpShare(units);
  }

  // Returns this rank's slices of one expert's gate and up projections, which may be one matrix.
  std::vector<Slice> GateUpOf(const std::string& expert, const TensorLoader& loader) const {
    const int hidden = config_.hidden_size;
    const int units = config_.expert_size;
    const Range own = own_units();
    const auto fused = [&](Range rows) {
      return SplitOutputs(expert + "gate_up_proj", 2 * units, hidden, rows);
    };
    if (config_.gating.interleaved) return {fused({2 * own.begin, 2 * own.end})};
    if (!loader.HasMatrix(expert + "gate_up_proj"))
      return SliceGateAndUp(expert, hidden, units, own);
    return {fused(own), fused({units + own.begin, units + own.end})};
  }

  absl::Status LoadRoutedExperts(const std::string& prefix, TensorLoader& loader,
                                 Weights& weights) const {
    const int hidden = config_.hidden_size;
    const int units = config_.expert_size;
    // The checkpoint splits a fused tensor into its experts' matrices, if it knows its format.
    if (const std::string fused = prefix + "experts.gate_up_proj"; loader.Has(fused)) {
      return Invalid("tensor ", fused,
                     " holds all experts, which is supported only for floats in three ",
                     "dimensions; use a checkpoint that has a tensor for each quantised expert");
    }
    std::vector<std::vector<Slice>> gate_ups;
    std::vector<std::vector<Slice>> downs;
    for (int e = 0; e < config_.routing.experts; ++e) {
      const std::string expert = absl::StrCat(prefix, "experts.", e, ".");
      const std::string down = expert + "down_proj";
      gate_ups.push_back(GateUpOf(expert, loader));
      downs.push_back(
          {sharding_.whole_experts ? Replicated(down, hidden, units) : down_.SliceOf(down)});
      const bool transposed = config_.tensors.transposes_experts && loader.Has(down + ".weight");
      gate_ups.back()[0].transposed = downs.back()[0].transposed = transposed;
    }
    ASSIGN_OR_RETURN(weights.gate_up,
                     loader.LoadExperts(gate_ups, own_experts(), MatrixRole::kLayer));
    ASSIGN_OR_RETURN(weights.down, loader.LoadExperts(downs, own_experts(), MatrixRole::kDown));
    if (config_.expert_bias) {
      ASSIGN_OR_RETURN(weights.gate_up_biases, loader.LoadExpertBiases(gate_ups, own_experts()));
      ASSIGN_OR_RETURN(weights.down_biases, loader.LoadExpertBiases(downs, own_experts()));
    }
    if (config_.tensors.expert_scales.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(
        const std::vector<float> scales,
        loader.ReadVector(prefix + config_.tensors.expert_scales, config_.routing.experts));
    ASSIGN_OR_RETURN(weights.output_scales, loader.Upload(std::span(scales).subspan(
                                                own_experts().begin, own_experts().size())));
    return absl::OkStatus();
  }

  // Multiplies each choice's row by its expert's `down_proj`, and applies any scales and biases.
  void ProjectDown(View in, const Weights& weights, const Routes& routes, View out) {
    backend_.MatMulExperts(in, *weights.down, routes, out);
    const ExpertTerms terms{weights.output_scales.get(), weights.down_biases.get()};
    if (terms.scales != nullptr || terms.biases != nullptr)
      backend_.AdjustExperts(terms, routes, out);
  }

  absl::Status LoadRouter(const std::string& prefix, TensorLoader& loader, Weights& weights) const {
    const TensorNames& names = config_.tensors;
    const int experts = config_.routing.experts;
    std::vector<Slice> rows = {Replicated(prefix + names.router, experts, config_.hidden_size)};
    if (config_.gates_shared_expert) {
      rows.push_back(Replicated(prefix + names.shared_expert_gate, 1, config_.hidden_size));
    }
    ASSIGN_OR_RETURN(weights.router, loader.LoadLinear(rows, {.role = MatrixRole::kUnrounded,
                                                              .makes_logits = true}));
    if (names.router_bias.empty()) return absl::OkStatus();
    const std::string name = prefix + names.router_bias;
    ASSIGN_OR_RETURN(const std::vector<float> bias, loader.ReadVector(name, experts));
    // The sums of a few such values, by which groups of experts are ranked, must stay finite too.
    constexpr float kLargestBias = 1e30F;
    if (!std::ranges::all_of(bias, [](float x) { return std::abs(x) < kLargestBias; })) {
      return Invalid("tensor ", name, " is not finite");
    }
    ASSIGN_OR_RETURN(weights.router_bias, loader.Upload(bias));
    return absl::OkStatus();
  }

  // Runs the router, and returns the batch's choices.
  Routes ChooseExperts(const Pass& pass, const Weights& weights, View normed) {
    Routes routes = routes_.routes;
    routes.tokens = pass.batch.tokens;
    routes.held = own_experts();
    routes.unpadded_token_count = pass.batch.unpadded_token_count;
    const View logits = router_logits_.view.Rows(pass.rows());
    weights.router.MatMul(pass, normed, logits);
    backend_.Route(config_.routing, weights.router_bias.get(), logits.Columns({0, routes.experts}),
                   routes);
    return routes;
  }

  // These two go on from the gated activations. They return each choice's result in the columns of
  // down_.OwnOutputs, for the experts that are in routes.held afterwards.
  absl::StatusOr<View> FinishSlicedExperts(const Pass& pass, const Weights& weights,
                                           const Routes& routes) {
    const Range choices{0, routes.rows()};
    ASSIGN_OR_RETURN(const View activated, down_.InputsOfSlice(pass.collective, choices.end));
    const View results = expert_rows_.view.Rows(choices).Columns({0, down_.own_columns().size()});
    ProjectDown(activated, weights, routes, results);
    return results;
  }

  absl::StatusOr<View> FinishWholeExperts(const Pass& pass, const Weights& weights,
                                          Routes& routes) {
    const Range choices{0, routes.rows()};
    const View activated = activated_.view.Rows(choices);
    const View results = expert_rows_.view.Rows(choices);
    ProjectDown(activated, weights, routes, results);
    if (!down_.splits_outputs()) return results;
    // A token's experts must be added in the order of its choices, wherever they live.
    RETURN_IF_ERROR(
        pass.collective.AllGatherExperts(results, routes, sharding_.SharesOf(routes.experts)));
    routes.held = {0, routes.experts};
    return results.Columns(down_.own_columns());
  }

  const ModelConfig& config_;
  const Sharding& sharding_;
  Backend& backend_;
  DenseMlp shared_expert_;  // Its layers have the same indexes as layers_.
  RowParallel down_;
  std::vector<Weights> layers_;
  OwnedRoutes routes_;
  OwnedView router_logits_;  // The logit of the shared expert's gate, if it has one, comes last.
  // These three have a row for each choice of an expert by a token, sorted by expert. The first
  // holds the experts' inputs, and then their outputs. Only whole experts use the last.
  OwnedView expert_rows_;
  OwnedView gate_up_;
  OwnedView activated_;
};

}  // namespace

std::unique_ptr<FeedForward> MakeExperts(const ModelConfig& config, const Sharding& sharding,
                                         Backend& backend) {
  return std::make_unique<Experts>(config, sharding, backend);
}

}  // namespace shardwell
