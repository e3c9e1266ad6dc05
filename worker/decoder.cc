#include "worker/decoder.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "base/status.h"

namespace shardwell {

Decoder::Decoder(ModelConfig config, Sharding sharding, ModelWeights weights, Backend& backend)
    : config_(std::move(config)),
      sharding_(std::move(sharding)),
      weights_(std::move(weights)),
      backend_(backend) {}

absl::StatusOr<std::unique_ptr<Decoder>> Decoder::Create(ModelConfig config, Sharding sharding,
                                                         ModelWeights weights, DType kv_dtype,
                                                         const BatchLimits& limits,
                                                         Backend& backend) {
  std::unique_ptr<Decoder> self(
      new Decoder(std::move(config), std::move(sharding), std::move(weights), backend));
  KvShape& shape = self->kv_shape_;
  shape = {self->sharding_.kv_heads.size(), self->config_.head_dim, kv_dtype};
  for (const LayerConfig& layer : self->config_.layers) shape.layouts.push_back(layer.layout());
  RETURN_IF_ERROR(self->AllocateScratch(limits.tokens));
  for (int i = 0; backend.accelerator() != nullptr && i < shape.layouts.size(); ++i) {
    const AttentionLayer layer = self->AttentionOf(i);
    if (layer.plan != nullptr) continue;
    ASSIGN_OR_RETURN(self->plans_[layer.window],
                     backend.accelerator()->PlanAttention(layer, shape, limits));
  }
  return self;
}

absl::Status Decoder::AllocateScratch(int max_tokens) {
  const int hidden = config_.hidden_size;
  const int dim = config_.head_dim;
  const int queries = sharding_.query_heads.size() * dim;
  const int kv = sharding_.kv_heads.size() * dim;
  const int mlp = sharding_.mlp_units.size();
  const int share = sharding_.size > 1 ? sharding_.vocab_by_rank[0].size() : 1;
  const int logit_rows = std::min(backend_.traits().logit_rows, max_tokens);
  const DType narrow = backend_.traits().activations;
  Scratch& s = scratch_;
  const std::tuple<View*, int, int, DType> shapes[] = {
      {&s.angles, max_tokens, dim, DType::kF32},
      {&s.residual, max_tokens, hidden, DType::kF32},
      {&s.normed, max_tokens, hidden, narrow},
      {&s.delta, max_tokens, hidden, narrow},
      {&s.qkv, max_tokens, queries + 2 * kv, narrow},
      {&s.attended, max_tokens, queries, narrow},
      {&s.gate_up, max_tokens, 2 * mlp, narrow},
      {&s.activated, max_tokens, mlp, narrow},
      {&picked_, logit_rows, hidden, narrow},
      {&own_logits_, logit_rows, share, DType::kF32},
      {&logits_, logit_rows, config_.vocab_size, DType::kF32}};
  for (const auto& [view, rows, cols, dtype] : shapes) {
    ASSIGN_OR_RETURN(OwnedView owned, AllocateView(backend_, rows, cols, dtype));
    *view = owned.view;
    buffers_.push_back(std::move(owned.memory));
  }
  return absl::OkStatus();
}

absl::Status Decoder::Rehearse(Collective& collective) {
  for (int rows = scratch_.delta.rows; rows > 0; rows /= 4) {
    const Range logit_rows{0, std::min(rows, logits_.rows)};
    RETURN_IF_ERROR(collective.AllReduce(scratch_.delta.Rows({0, rows})));
    RETURN_IF_ERROR(collective.AllGather(OwnLogits(logit_rows.end), logits_.Rows(logit_rows),
                                         sharding_.vocab_by_rank));
  }
  return backend_.Await();
}

View Decoder::OwnLogits(int rows) const {
  return own_logits_.Rows({0, rows}).Columns({0, sharding_.vocab().size()});
}

void Decoder::Plan(std::span<const Range> runs) {
  for (const auto& [window, plan] : plans_) plan->Update(runs);
}

absl::Status Decoder::Forward(const BatchView& batch, KvPool& pool, Collective& collective) {
  Scratch s = scratch_;
  for (View* view : {&s.angles, &s.residual, &s.normed, &s.delta, &s.qkv, &s.attended, &s.gate_up,
                     &s.activated}) {
    view->rows = batch.tokens;
  }
  const float epsilon = config_.norm_epsilon;
  backend_.RopeAngles(batch, weights_.rope_frequencies.get(), config_.rope.amplitude, s.angles);
  backend_.Embed(*weights_.embedding, sharding_.vocab(), batch, s.residual);
  RETURN_IF_ERROR(collective.AllReduce(s.residual));
  for (int i = 0; i < weights_.layers.size(); ++i) {
    const LayerWeights& layer = weights_.layers[i];
    backend_.AddAndNorm(i == 0 ? View() : s.delta, s.residual, layer.attention_norm.get(), epsilon,
                        s.normed);
    Attend(i, batch, s, pool);
    RETURN_IF_ERROR(collective.AllReduce(s.delta));
    backend_.AddAndNorm(s.delta, s.residual, layer.mlp_norm.get(), epsilon, s.normed);
    FeedForward(layer, s);
    RETURN_IF_ERROR(collective.AllReduce(s.delta));
  }
  backend_.AddAndNorm(s.delta, s.residual, weights_.final_norm.get(), epsilon, s.normed);
  return absl::OkStatus();
}

AttentionLayer Decoder::AttentionOf(int index) const {
  const int window = config_.layers[index].sliding_window;
  const auto plan = plans_.find(window);
  return {.index = index,
          .query_heads = sharding_.query_heads.size(),
          .groups = sharding_.groups,
          .scale = 1 / std::sqrt(static_cast<float>(config_.head_dim)),
          .window = window,
          .query_norm = weights_.layers[index].query_norm.get(),
          .key_norm = weights_.layers[index].key_norm.get(),
          .norm_epsilon = config_.norm_epsilon,
          .plan = plan != plans_.end() ? plan->second.get() : nullptr};
}

void Decoder::Attend(int index, const BatchView& batch, const Scratch& s, KvPool& pool) {
  const LayerWeights& weights = weights_.layers[index];
  const AttentionLayer layer = AttentionOf(index);
  backend_.MatMul(s.normed, *weights.qkv, s.qkv);
  backend_.RotateAndStore(layer, batch, s.angles, s.qkv, pool);
  backend_.Attend(layer, batch, s.qkv, pool, s.attended);
  backend_.MatMul(s.attended, *weights.output, s.delta);
}

void Decoder::FeedForward(const LayerWeights& layer, const Scratch& s) {
  backend_.MatMul(s.normed, *layer.gate_up, s.gate_up);
  backend_.GatedSilu(s.gate_up, s.activated);
  backend_.MatMul(s.activated, *layer.down, s.delta);
}

absl::StatusOr<View> Decoder::Logits(const int32_t* tokens, int count, Collective& collective) {
  const View picked = picked_.Rows({0, count});
  const View logits = logits_.Rows({0, count});
  backend_.GatherRows(scratch_.normed, tokens, picked);
  if (sharding_.size == 1) {
    backend_.MatMul(picked, *weights_.head, logits);
    return logits;
  }
  const View own = OwnLogits(count);
  backend_.MatMul(picked, *weights_.head, own);
  RETURN_IF_ERROR(collective.AllGather(own, logits, sharding_.vocab_by_rank));
  return logits;
}

}  // namespace shardwell
