#include "worker/decoder.h"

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
                                                         ModelWeights weights, int max_tokens,
                                                         Backend& backend) {
  const int hidden = config.hidden_size;
  const int dim = config.head_dim;
  const int vocab = config.vocab_size;
  const int queries = sharding.query_heads.size() * dim;
  const int kv = sharding.kv_heads.size() * dim;
  const int mlp = sharding.mlp_units.size();
  std::unique_ptr<Decoder> decoder(
      new Decoder(std::move(config), std::move(sharding), std::move(weights), backend));
  Scratch& s = decoder->scratch_;
  const std::tuple<View*, int, int> shapes[] = {{&s.angles, max_tokens, dim},
                                                {&s.residual, max_tokens, hidden},
                                                {&s.normed, max_tokens, hidden},
                                                {&s.delta, max_tokens, hidden},
                                                {&s.qkv, max_tokens, queries + 2 * kv},
                                                {&s.attended, max_tokens, queries},
                                                {&s.gate_up, max_tokens, 2 * mlp},
                                                {&s.activated, max_tokens, mlp},
                                                {&decoder->picked_, kMaxLogitRows, hidden},
                                                {&decoder->logits_, kMaxLogitRows, vocab}};
  for (const auto& [view, rows, cols] : shapes) {
    ASSIGN_OR_RETURN(Buffer buffer, backend.Allocate(sizeof(float) * rows * cols));
    *view = {static_cast<float*>(buffer.get()), rows, cols, static_cast<size_t>(cols)};
    decoder->buffers_.push_back(std::move(buffer));
  }
  return decoder;
}

KvShape Decoder::kv_shape(DType dtype) const {
  KvShape shape{.heads = sharding_.kv_heads.size(), .head_dim = config_.head_dim, .dtype = dtype};
  for (const LayerConfig& layer : config_.layers) shape.layouts.push_back(layer.layout());
  return shape;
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

void Decoder::Attend(int index, const BatchView& batch, const Scratch& s, KvPool& pool) {
  const LayerWeights& weights = weights_.layers[index];
  const AttentionLayer layer{.index = index,
                             .query_heads = sharding_.query_heads.size(),
                             .groups = sharding_.groups,
                             .scale = 1 / std::sqrt(static_cast<float>(config_.head_dim)),
                             .window = config_.layers[index].sliding_window,
                             .query_norm = weights.query_norm.get(),
                             .key_norm = weights.key_norm.get(),
                             .norm_epsilon = config_.norm_epsilon};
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
  backend_.MatMul(picked, *weights_.head, logits.Columns(sharding_.vocab()));
  RETURN_IF_ERROR(collective.AllGather(logits, sharding_.vocab_by_rank));
  return logits;
}

}  // namespace shardwell
