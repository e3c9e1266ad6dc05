#include "worker/footprint.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "worker/model/delta_net.h"
#include "worker/model/sharding.h"
#include "worker/pool_size.h"

namespace shardwell {
namespace {

// The work grows with the cube of the largest size, and no group is as large as this.
constexpr int kMaxEstimatedSize = 128;

// Returns about how many weights a rank holds. Only the ratio of two of these counts is used, so
// norms and biases are left out.
double CountWeights(const ModelConfig& config, const Sharding& sharding,
                    const BackendTraits& traits) {
  const auto share = [&](int total) { return static_cast<double>(sharding.Share(total).size()); };
  // Some backends split o_proj by its outputs, and not by heads.
  const auto output_heads = [&](int heads) {
    return traits.splits_by_outputs ? heads * share(config.hidden_size) / config.hidden_size
                                    : share(heads);
  };
  // These all count vectors of the hidden size. Mixers are numbered as by MixerOf.
  std::vector<double> mixers;
  double indexer = 0;
  const double query_heads = share(config.num_heads) * (config.gates_attention ? 2 : 1);
  for (const AttentionConfig& of_class : config.attention) {
    if (const std::optional<LatentConfig>& latent = of_class.latent) {
      const double query_inputs = latent->query_rank > 0 ? latent->query_rank : config.hidden_size;
      const double of_head = query_inputs * (latent->plain_dim + latent->rope_dim) +
                             latent->rank * (latent->plain_dim + of_class.head_dim);
      mixers.push_back(latent->query_rank + latent->rank + latent->rope_dim +
                       query_heads * of_head / config.hidden_size +
                       of_class.head_dim * output_heads(config.num_heads));
      if (const auto& index = latent->indexer) {
        indexer = index->head_dim * (1 + index->heads * query_inputs / config.hidden_size);
      }
      continue;
    }
    const int kv_heads = sharding.KvShareOf(of_class.kv_heads).heads.size();
    mixers.push_back(of_class.head_dim *
                     (query_heads + 2 * kv_heads + output_heads(config.num_heads)));
  }
  if (config.delta_net) {
    const DeltaNetShape shape = DeltaNetShapeOf(config, sharding);
    mixers.push_back(shape.conv_columns() + (shape.channel_decays ? 0 : shape.output_columns()) +
                     shape.value_dim * output_heads(config.delta_net->value_heads));
  }
  const int experts = config.routing.experts;
  const double routed = sharding.whole_experts ? share(experts) * config.expert_size
                                               : experts * share(config.expert_size);
  const double mixture = experts + 3 * (routed + share(config.shared_expert_size));
  const auto of_layer = [&](const LayerConfig& layer) {
    const bool has_mlp = !layer.has_experts || config.experts_beside_mlp;
    return mixers[config.MixerOf(layer)] + (layer.has_indexer ? indexer : 0) +
           (layer.has_experts ? mixture : 0) + (has_mlp ? 3 * share(config.intermediate_size) : 0);
  };
  double vectors = share(config.vocab_size) * (config.tied_embeddings ? 1 : 2);
  for (const LayerConfig& layer : config.layers) vectors += of_layer(layer);
  if (config.mtp) vectors += of_layer(config.mtp->layer);
  return vectors * config.hidden_size;
}

// Returns about how large a rank's adapter slots are, in a unit that does not depend on `size`. A
// rank has a share of only one of a module's two matrices, A and B.
double CountAdapterColumns(const ModelConfig& config, const AdapterTargets& targets, int size,
                           const BackendTraits& traits) {
  double columns = 0;
  for (const auto& [name, shape] : targets) {
    const bool splits_inputs = !traits.splits_by_outputs && shape.outputs == config.hidden_size;
    const double whole = splits_inputs ? shape.outputs : shape.inputs;
    columns += whole + (shape.inputs + shape.outputs - whole) / size;
  }
  return columns;
}

// Returns the bytes that the decoder's adapter slots would take in a group of `size`.
double AdapterBytesAt(int size, const Decoder& decoder, const BackendTraits& traits) {
  const AdapterSlots* slots = decoder.adapters();
  if (slots == nullptr) return 0;
  const auto count = [&](int ranks) {
    return CountAdapterColumns(decoder.config(), slots->targets(), ranks, traits);
  };
  return static_cast<double>(slots->capacity() * SizeOf(traits.activation_dtype)) * count(size) /
         count(decoder.sharding().size);
}

}  // namespace

void AddFootprints(const rank::Assign& assign, const Decoder& decoder, const Backend& backend,
                   const std::function<int64_t(int size)>& other_bytes, rank::Loaded& loaded) {
  const ModelConfig& config = decoder.config();
  const BackendTraits traits = backend.traits();
  const double model_bytes = static_cast<double>(decoder.weight_bytes()) -
                             AdapterBytesAt(decoder.sharding().size, decoder, traits);
  const double bytes_per_weight = model_bytes / CountWeights(config, decoder.sharding(), traits);
  int largest = std::min(config.num_heads, kMaxEstimatedSize);
  if (config.delta_net) largest = std::min(largest, config.delta_net->value_heads);
  for (int size = 1; size <= largest; ++size) {
    rank::Footprint& footprint = *loaded.add_footprints();
    footprint.mutable_page_bytes()->Resize(PoolCount(decoder.cache_shares()), 0);
    double weights = 0;
    for (int rank = 0; rank < size; ++rank) {
      const Sharding sharding(config, rank, size, assign.expert_parallel());
      weights = std::max(weights, CountWeights(config, sharding, traits));
      const std::vector<PoolNeeds> pools = PoolNeedsOf(decoder, backend, sharding);
      for (int pool = 0; pool < pools.size(); ++pool) {
        footprint.set_page_bytes(pool,
                                 std::max(footprint.page_bytes(pool), pools[pool].page_bytes));
      }
    }
    footprint.set_bytes(
        std::llround(weights * bytes_per_weight + AdapterBytesAt(size, decoder, traits)) +
        other_bytes(size));
  }
}

}  // namespace shardwell
