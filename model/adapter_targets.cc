#include "model/adapter_targets.h"

#include "absl/strings/str_cat.h"

namespace shardwell {
namespace {

void AddAttention(const ModelConfig& config, const AttentionConfig& attention,
                  const std::string& prefix, AdapterTargets& targets) {
  const int hidden = config.hidden_size;
  const int queries = config.num_heads * attention.head_dim;
  const ModuleShape kv{attention.kv_heads * attention.head_dim, hidden};
  targets[prefix + "q_proj"] = {config.gates_attention ? 2 * queries : queries, hidden};
  targets[prefix + "k_proj"] = kv;
  if (attention.projection == AttentionProjection::kFull) targets[prefix + "v_proj"] = kv;
  targets[prefix + "o_proj"] = {hidden, queries};
}

void AddLatentAttention(const ModelConfig& config, const LayerConfig& layer,
                        const std::string& prefix, AdapterTargets& targets) {
  const AttentionConfig& attention = config.attention[layer.cache_class];
  const LatentConfig& latent = attention.latent.value();
  const int hidden = config.hidden_size;
  const int queries = config.num_heads * (latent.plain_dim + latent.rope_dim);
  if (latent.query_rank > 0) {
    targets[prefix + "q_a_proj"] = {latent.query_rank, hidden};
    targets[prefix + "q_b_proj"] = {queries, latent.query_rank};
  } else {
    targets[prefix + "q_proj"] = {queries, hidden};
  }
  targets[prefix + "kv_a_proj_with_mqa"] = {latent.rank + latent.rope_dim, hidden};
  targets[prefix + "kv_b_proj"] = {config.num_heads * (latent.plain_dim + attention.head_dim),
                                   latent.rank};
  targets[prefix + "o_proj"] = {hidden, config.num_heads * attention.head_dim};
  if (!layer.has_indexer) return;
  const IndexerConfig& indexer = latent.indexer.value();
  targets[prefix + "indexer.wk"] = {indexer.head_dim, hidden};
  targets[prefix + "indexer.wq_b"] = {indexer.heads * indexer.head_dim, latent.query_rank};
  targets[prefix + "indexer.weights_proj"] = {indexer.heads, hidden};
}

void AddDeltaNet(const ModelConfig& config, const std::string& prefix, AdapterTargets& targets) {
  const DeltaNetConfig& net = config.delta_net.value();
  const int hidden = config.hidden_size;
  const ModuleShape values{net.value_size(), hidden};
  const ModuleShape heads{net.value_heads, hidden};
  targets[prefix + config.tensors.recurrent_output] = {hidden, net.value_size()};
  if (!net.channel_decays) {
    targets[prefix + "in_proj_qkv"] = {net.channels(), hidden};
    targets[prefix + "in_proj_z"] = values;
    for (const char* name : {"in_proj_b", "in_proj_a"}) targets[prefix + name] = heads;
    return;
  }
  for (const char* name : {"q_proj", "k_proj", "v_proj"}) targets[prefix + name] = values;
  targets[prefix + "b_proj"] = heads;
  for (const char* name : {"f_a_proj", "g_a_proj"})
    targets[prefix + name] = {net.value_dim, hidden};
  for (const char* name : {"f_b_proj", "g_b_proj"}) {
    targets[prefix + name] = {net.value_size(), net.value_dim};
  }
}

void AddMlp(int hidden, int units, const std::string& prefix, AdapterTargets& targets) {
  for (const char* name : {"gate_proj", "up_proj"}) targets[prefix + name] = {units, hidden};
  targets[prefix + "down_proj"] = {hidden, units};
}

void AddFeedForward(const ModelConfig& config, const LayerConfig& layer,
                    const std::string& layer_prefix, AdapterTargets& targets) {
  const TensorNames& names = config.tensors;
  const int hidden = config.hidden_size;
  const std::string mlp = layer_prefix + names.feed_forward + ".";
  if (!layer.has_experts || config.experts_beside_mlp) {
    AddMlp(hidden, config.intermediate_size, mlp, targets);
  }
  if (!layer.has_experts) return;
  const std::string& prefix = config.experts_beside_mlp ? layer_prefix : mlp;
  targets[prefix + names.router] = {config.routing.experts, hidden};
  if (config.gates_shared_expert) targets[prefix + names.shared_expert_gate] = {1, hidden};
  if (config.shared_expert_size > 0) {
    AddMlp(hidden, config.shared_expert_size, prefix + names.shared_expert + ".", targets);
  }
}

}  // namespace

AdapterTargets AdapterTargetsOf(const ModelConfig& config) {
  AdapterTargets targets;
  for (size_t i = 0; i < config.layers.size(); ++i) {
    const LayerConfig& layer = config.layers[i];
    const AttentionConfig& attention = config.attention[layer.cache_class];
    const std::string prefix = absl::StrCat("layers.", i, ".");
    if (layer.is_recurrent) {
      AddDeltaNet(config, prefix + config.tensors.recurrent_mixer + ".", targets);
    } else if (attention.latent) {
      AddLatentAttention(config, layer, prefix + config.tensors.mixer + ".", targets);
    } else {
      AddAttention(config, attention, prefix + config.tensors.mixer + ".", targets);
    }
    AddFeedForward(config, layer, prefix, targets);
  }
  return targets;
}

}  // namespace shardwell
