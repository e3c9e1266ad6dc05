#include "worker/model/layers.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/status.h"

namespace shardwell {
namespace {

BatchView BatchFor(LayerClass layer_class, BatchView batch) {
  if (layer_class == LayerClass::kWindow) batch.page_tables = batch.window_tables;
  return batch;
}

}  // namespace

AttentionLayer DescribeAttention(const ModelConfig& config, LayerClass layer_class,
                                 std::span<const Range> groups) {
  const AttentionConfig& attention = config.attention[layer_class];
  return {.query_heads = groups.back().end,
          .groups = groups,
          .scale = config.scales_scores ? 1 / std::sqrt(static_cast<float>(attention.head_dim)) : 1,
          .window = attention.window,
          .norms_values = config.norms_values,
          .norm_epsilon = config.norm_epsilon,
          .rotation = {static_cast<int>(attention.rope.inverse_frequencies.size()),
                       attention.rope.distance},
          // A head's row stands at the position of its token, and none has the first.
          .first_key = layer_class == LayerClass::kDraft ? 1 : 0};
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

absl::StatusOr<View> Layers::NewView(int rows, int cols, DType dtype) {
  ASSIGN_OR_RETURN(OwnedView owned, AllocateView(backend_, rows, cols, dtype));
  buffers_.push_back(std::move(owned.memory));
  return owned.view;
}

absl::Status Layers::Allocate(DType kv_dtype, const BatchLimits& limits) {
  const DType narrow = backend_.traits().activations;
  ASSIGN_OR_RETURN(residual_, NewView(limits.tokens, config_.hidden_size, DType::kF32));
  ASSIGN_OR_RETURN(normed_, NewView(limits.tokens, config_.hidden_size, narrow));
  ASSIGN_OR_RETURN(delta_, NewView(limits.tokens, config_.hidden_size, narrow));
  for (const LayerClass layer_class : kLayerClasses) {
    if (config_.Has(layer_class)) RETURN_IF_ERROR(AllocateMixer(layer_class, kv_dtype, limits));
  }
  return AllocateMlps(limits.tokens);
}

absl::Status Layers::AllocateMixer(LayerClass layer_class, DType kv_dtype,
                                   const BatchLimits& limits) {
  const AttentionConfig& attention = config_.attention[layer_class];
  const KvShare share = sharding_.KvShareOf(attention.kv_heads);
  const KvShape& shape =
      kv_shapes_[layer_class] = {share.heads.size(), attention.head_dim, kv_dtype,
                                 std::vector(attention.layers.size(), attention.layout())};
  const auto pairs = static_cast<int>(attention.rope.inverse_frequencies.size());
  const int queries = sharding_.query_heads.size();
  const int heads = queries + TensorCount(attention.layout()) * shape.heads;
  const DType narrow = backend_.traits().activations;
  Mixer& mixer = mixers_[layer_class];
  mixer.groups = share.groups;
  mixer.layer = DescribeAttention(config_, layer_class, mixer.groups);
  ASSIGN_OR_RETURN(mixer.frequencies,
                   UploadArray<float>(backend_, attention.rope.inverse_frequencies));
  ASSIGN_OR_RETURN(mixer.angles, NewView(limits.tokens, 2 * pairs, DType::kF32));
  ASSIGN_OR_RETURN(mixer.qkv, NewView(limits.tokens, heads * shape.head_dim, narrow));
  ASSIGN_OR_RETURN(mixer.attended, NewView(limits.tokens, queries * shape.head_dim, narrow));
  if (attention.layout() == CacheLayout::kK) {
    // The step that sizes the pool is as long as a step may be.
    ASSIGN_OR_RETURN(OwnedView angles, AnglesOfPositions(backend_, attention.rope,
                                                         std::max(limits.length, limits.tokens)));
    mixer.layer.key_angles = angles.view;
    buffers_.push_back(std::move(angles.memory));
  }
  if (backend_.accelerator() != nullptr) {
    ASSIGN_OR_RETURN(mixer.plan, backend_.accelerator()->PlanAttention(mixer.layer, shape, limits));
    mixer.layer.plan = mixer.plan.get();
  }
  return absl::OkStatus();
}

absl::StatusOr<Layers::MlpScratch> Layers::NewMlpScratch(int rows, int units) {
  MlpScratch scratch;
  ASSIGN_OR_RETURN(scratch.gate_up, NewView(rows, 2 * units, backend_.traits().activations));
  ASSIGN_OR_RETURN(scratch.activated, NewView(rows, units, backend_.traits().activations));
  return scratch;
}

absl::Status Layers::AllocateMlps(int tokens) {
  const bool any_dense = !std::ranges::all_of(config_.layers, &LayerConfig::routed);
  for (const int size : {any_dense ? config_.intermediate_size : 0, config_.shared_expert_size}) {
    if (const int units = sharding_.Share(size).size(); units > 0 && !mlps_.contains(units)) {
      ASSIGN_OR_RETURN(mlps_[units], NewMlpScratch(tokens, units));
    }
  }
  if (config_.routing.experts == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(OwnedRoutes owned, AllocateRoutes(backend_, config_.routing, tokens));
  routes_ = owned.routes;
  buffers_.push_back(std::move(owned.memory));
  ASSIGN_OR_RETURN(router_logits_, NewView(tokens, routes_.experts, DType::kF32));
  ASSIGN_OR_RETURN(expert_rows_, NewView(routes_.rows(), config_.hidden_size, normed_.dtype));
  ASSIGN_OR_RETURN(experts_,
                   NewMlpScratch(routes_.rows(), sharding_.Share(config_.expert_size).size()));
  return absl::OkStatus();
}

void Layers::Plan(LayerClass layer_class, std::span<const Range> runs) {
  if (const auto& plan = mixers_[layer_class].plan) plan->Update(runs);
}

void Layers::Turn(LayerClass layer_class, const BatchView& batch) {
  if (!config_.Has(layer_class)) return;
  const Mixer& mixer = mixers_[layer_class];
  backend_.RopeAngles(batch, mixer.frequencies.get(), config_.attention[layer_class].rope.amplitude,
                      mixer.angles.Rows({0, batch.tokens}));
}

absl::Status Layers::Embed(const Matrix& table, const Pass& pass) {
  const View residual = residual_.Rows({0, pass.batch.tokens});
  backend_.Embed(table, sharding_.Share(config_.vocab_size), pass.batch, residual);
  pending_ = {.scale = config_.embedding_scale};
  has_delta_ = false;
  return pass.collective.AllReduce(residual);
}

void Layers::Norm(const Vector& weight, View out) {
  NormStep step = std::exchange(pending_, {});
  step.weight = weight.get();
  step.epsilon = config_.norm_epsilon;
  backend_.AddAndNorm(std::exchange(has_delta_, true) ? delta(out.rows) : View(),
                      residual_.Rows({0, out.rows}), step, out);
}

AttentionLayer Layers::AttentionOf(const LayerWeights& layer) const {
  AttentionLayer attention = mixers_[layer.config.layer_class].layer;
  attention.index = layer.config.index;
  attention.query_norm = layer.query_norm.get();
  attention.key_norm = layer.key_norm.get();
  return attention;
}

void Layers::Store(const LayerWeights& layer, const Pass& pass) {
  const LayerClass layer_class = layer.config.layer_class;
  const Mixer& mixer = mixers_[layer_class];
  const Range rows{0, pass.batch.tokens};
  Norm(layer.attention_norm, normed_.Rows(rows));
  backend_.MatMul(normed_.Rows(rows), *layer.qkv, mixer.qkv.Rows(rows));
  backend_.RotateAndStore(AttentionOf(layer), BatchFor(layer_class, pass.batch),
                          mixer.angles.Rows(rows), mixer.qkv.Rows(rows), *pass.pools[layer_class]);
}

absl::Status Layers::Finish(const LayerWeights& layer, const Pass& pass) {
  const LayerClass layer_class = layer.config.layer_class;
  const Mixer& mixer = mixers_[layer_class];
  const Range rows{0, pass.batch.tokens};
  backend_.Attend(AttentionOf(layer), BatchFor(layer_class, pass.batch), mixer.qkv.Rows(rows),
                  *pass.pools[layer_class], mixer.attended.Rows(rows));
  backend_.MatMul(mixer.attended.Rows(rows), *layer.output, delta(rows.end));
  RETURN_IF_ERROR(pass.collective.AllReduce(delta(rows.end)));
  pending_ = {.delta_weight = layer.attention_output_norm.get()};

  Norm(layer.mlp_norm, normed_.Rows(rows));
  if (layer.dense.units > 0) RunMlp(layer.dense, rows.end);
  if (layer.experts.units > 0) RunExperts(layer, pass.batch);
  pending_ = {.delta_weight = layer.mlp_output_norm.get(), .scale = layer.scale};
  return pass.collective.AllReduce(delta(rows.end));
}

void Layers::RunMlp(const MlpWeights& mlp, int tokens) {
  const MlpScratch& s = mlps_.at(mlp.units);
  const Range rows{0, tokens};
  backend_.MatMul(normed_.Rows(rows), *mlp.gate_up, s.gate_up.Rows(rows));
  backend_.Gate(config_.activation, s.gate_up.Rows(rows), s.activated.Rows(rows));
  backend_.MatMul(s.activated.Rows(rows), *mlp.down, delta(tokens));
}

void Layers::RunExperts(const LayerWeights& layer, const BatchView& batch) {
  const int tokens = batch.tokens;
  Routes routes = routes_;
  routes.tokens = tokens;
  routes.real_tokens = batch.real_tokens;
  const View normed = normed_.Rows({0, tokens});
  const View logits = router_logits_.Rows({0, tokens});
  backend_.MatMul(normed, *layer.router, logits);
  backend_.Route(config_.routing, layer.router_bias.get(), logits, routes);

  const Range all{0, routes.rows()};
  const View rows = expert_rows_.Rows(all);
  // With the padding, where a broken token's last product has left NaN.
  const Range whole{0, static_cast<int>(rows.stride)};
  backend_.CopyRows(normed.Columns(whole), {.count = all.end, .from = routes.row_tokens},
                    rows.Columns(whole));
  backend_.MatMulExperts(rows, *layer.experts.gate_up, routes, experts_.gate_up.Rows(all));
  backend_.Gate(config_.activation, experts_.gate_up.Rows(all), experts_.activated.Rows(all));
  backend_.MatMulExperts(experts_.activated.Rows(all), *layer.experts.down, routes, rows);
  backend_.SumExperts(rows, routes, /*adds=*/layer.dense.units > 0, delta(tokens));
}

}  // namespace shardwell
