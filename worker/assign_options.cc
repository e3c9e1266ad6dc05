#include "worker/assign_options.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/host.h"
#include "model/config_digest.h"
#include "model/sixteen_bit_type.h"
#include "worker/model/input_cuts.h"

namespace shardwell {

DType KvDTypeOf(const rank::Assign& assign) {
  return ParseDType(assign.kv_cache_dtype()).value_or(DType::kF16);
}

// Under `--dtype auto`, a float32 checkpoint may be rounded to the data type of the KV cache. If
// that is FP8, it is rounded to the type that the cache has by default.
ComputeOptions ComputeOptionsOf(const rank::Assign& assign, const ModelConfig& config) {
  const bool follows_kv = config.dtype == DType::kF32 && KvDTypeOf(assign) != DType::kFp8;
  const DType stored = follows_kv ? KvDTypeOf(assign) : SixteenBitType(config, config.dtype);
  const Rounding rounding = ParseRounding(assign.rounding());
  const auto is_four_bit = [](const QuantizationScheme& scheme) {
    return Encoding{.values = scheme.values}.value_bits() == 4;
  };
  return {.weights = ParseDType(assign.dtype()).value_or(stored),
          .kv = KvDTypeOf(assign),
          .deterministic = assign.deterministic(),
          .any_size = assign.deterministic() && assign.deterministic_at_any_size(),
          .splits_by_outputs = InputCutsOf(config, rounding) == InputCuts::kNowhere,
          .has_four_bit_weights = rounding == Rounding::kInt4 ||
                                  std::ranges::any_of(config.quantization.schemes, is_four_bit)};
}

WeightFormat WeightFormatOf(const rank::Assign& assign, const BackendTraits& traits) {
  return {.dtype = traits.single_dtype ? traits.activation_dtype : ParseDType(assign.dtype()),
          .rounding = ParseRounding(assign.rounding())};
}

DecoderOptions DecoderOptionsOf(const rank::Assign& assign) {
  DecoderOptions options{.adapter_slots = assign.lora().slots(),
                         .max_adapter_rank = assign.lora().max_rank()};
  if (assign.has_pooler()) {
    const auto& tokens = assign.pooler().label_tokens();
    options.pooler = Pooler::Options{assign.pooler().labels(), {tokens.begin(), tokens.end()}};
  }
  return options;
}

BatchLimits BatchLimitsOf(const rank::Assign& assign, const BackendTraits& traits) {
  BatchLimits limits{.sequences = assign.max_sequences() > 0 ? assign.max_sequences()
                                                             : traits.default_batch_sequences,
                     .tokens = assign.max_batched_tokens() > 0 ? assign.max_batched_tokens()
                                                               : traits.default_batch_tokens,
                     .length = assign.max_model_len()};
  limits.drafts = std::min(limits.sequences * assign.speculation().max_drafts(), limits.tokens);
  return limits;
}

// After a prefix hit, a sequence repeats its last cached token to recover the hidden state that the
// MTP module needs. The coordinator does not count that token, so the buffers need room for it.
BatchLimits BufferLimitsOf(const rank::Assign& assign, const ModelConfig& config,
                           const BackendTraits& traits) {
  BatchLimits limits = BatchLimitsOf(assign, traits);
  if (config.mtp) limits.tokens += std::min(limits.sequences, limits.tokens);
  return limits;
}

Sharding ShardingOf(const rank::Assign& assign, const ModelConfig& config,
                    const BackendTraits& traits, int rank, int size) {
  const bool cuts_between_groups =
      !traits.splits_by_outputs &&
      InputCutsOf(config, ParseRounding(assign.rounding())) == InputCuts::kBetweenGroups;
  return {config, rank, size, assign.expert_parallel(), cuts_between_groups};
}

rank::Cache CacheSettingsOf(const rank::Assign& assign, const rank::Loaded& loaded,
                            const BackendTraits& traits, int host_ranks) {
  // These bound the time that it takes to pin a default host tier. One that is shared is larger,
  // since a drained group's streams all resume from it.
  constexpr uint64_t kMaxHostBytes = uint64_t{4} << 30;
  constexpr uint64_t kMaxSharedHostBytes = uint64_t{16} << 30;
  rank::Cache cache = assign.cache();
  // Where the bits vary with the batch anyway, nothing is lost by taking another backend's blocks.
  if (!cache.has_reuse_any()) cache.set_reuse_any(!traits.batch_invariant);
  // A rank gets a host tier by default if others may fetch from it, or if it is a GPU with a store.
  // That is twice the size of a GPU's pools, and the size of a CPU's, which are in host memory
  // already. It is at most an eighth of the rank's share of host memory.
  if (!cache.has_host_bytes() &&
      (cache.shares_blocks() || (traits.has_device_memory && !cache.store().empty()))) {
    uint64_t pool_bytes = 0;
    for (const rank::Pool& pool : loaded.pools()) pool_bytes += pool.pages() * pool.page_bytes();
    cache.set_host_bytes(std::min({cache.shares_blocks() ? kMaxSharedHostBytes : kMaxHostBytes,
                                   UsableMemoryBytes() / 8 / host_ranks,
                                   (traits.has_device_memory ? 2 : 1) * pool_bytes}));
  }
  return cache;
}

ShardKinds::Options ShardKindsOf(const rank::Assign& assign, const rank::Cache& cache,
                                 const Decoder& decoder, const std::string& numerics_id) {
  const ModelConfig& config = decoder.config();
  const DType dtype = decoder.cache_shares()[0].shape.dtype;
  const Sharding& sharding = decoder.sharding();
  std::vector<ShardKinds::StoredClass> classes;
  for (const auto& [cache_class, shape] : decoder.cache_shares()) {
    const int kv_heads = cache_class.arrays[0].heads;
    const KvShare share = sharding.ShareOf(cache_class);
    classes.push_back({.kind = {.numerics_id = numerics_id,
                                .writer = {share.writer, sharding.size, share.heads},
                                .head_dim = shape.head_dim,
                                .dtype = shape.dtype,
                                .shard_class = ParseShardClass(cache_class.name).value(),
                                .layout = cache_class.layout(),
                                .layers = cache_class.layers,
                                .model_kv_heads = kv_heads,
                                .group_kv_heads = share.written_heads,
                                .contents = cache_class.contents,
                                .cached_arrays = cache_class.arrays},
                       .needed_for_hit = cache_class.needed_for_hit,
                       .belongs_to_mtp = cache_class.layers[0] == config.layers.size()});
  }
  ModelConfig of_mtp = config;
  if (config.mtp) of_mtp.quantization = config.mtp->quantization;
  return {.classes = std::move(classes),
          .identity = {.config = DigestOf(config),
                       .weight_dtype = assign.dtype(),
                       .kv_dtype = dtype,
                       .model_revision = kModelRevision,
                       .quantization = assign.rounding()},
          .mtp_quantization = DigestOf(of_mtp) == DigestOf(config) ? "" : ToHex(DigestOf(of_mtp)),
          .reuse = cache.reuse_any() ? ShardStore::Reuse::kAny : ShardStore::Reuse::kExact};
}

}  // namespace shardwell
