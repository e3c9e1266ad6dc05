#include "worker/model/decoder.h"

#include <utility>

#include "absl/log/check.h"
#include "base/status.h"
#include "model/sixteen_bit_type.h"
#include "worker/model/checkpoint_layout.h"

namespace shardwell {
namespace {

// An indexer's keys keep 16 bits beside an FP8 cache, since their rounding changes which tokens are
// chosen.
DType CacheDType(const CacheClass& cache_class, DType kv_dtype, DType sixteen_bit_dtype) {
  if (cache_class.contents == CacheContents::kState) return DType::kF32;
  const bool is_index = cache_class.contents == CacheContents::kIndexKeys;
  return is_index && kv_dtype == DType::kFp8 ? sixteen_bit_dtype : kv_dtype;
}

}  // namespace

Decoder::Decoder(ModelConfig config, Sharding sharding, Backend& backend, DecoderOptions options)
    : config_(std::move(config)),
      sharding_(sharding),
      backend_(backend),
      options_(std::move(options)) {
  for (int c = 0; c < sublayers_.mixer_count(); ++c) {
    if (!config_.IsMtpClass(c)) mixers_.push_back(&sublayers_.mixer(c));
  }
  if (config_.mtp) {
    mtp_ = std::make_unique<MtpModule>(
        MtpModule::Shared{config_, backend_, sublayers_, vocabulary_, residuals_, hidden_states_});
  }
  if (options_.pooler) pooler_ = std::make_unique<Pooler>(*options_.pooler, config_, backend_);
}

absl::Status Decoder::Load(const WeightSources& sources, WeightFormat format,
                           const MatrixObserver& observer) {
  if (config_.overflows_float16 && backend_.traits().activation_dtype == DType::kF16) {
    return Invalid("the activations of a ", config_.model_type,
                   " model overflow float16 on a GPU; use --dtype bfloat16");
  }
  sixteen_bit_dtype_ = backend_.traits().single_dtype
                           ? backend_.traits().activation_dtype
                           : SixteenBitType(config_, format.dtype.value_or(config_.dtype));
  const TensorLoader::Options options{format, config_.quantization, config_.dtype,
                                      config_.norm_weight_offset, observer};
  TensorLoader loader(sources.model, options, backend_);
  const CheckpointLayout layout(config_, loader);
  const TensorNames::Root& root = layout.root();
  if (options_.adapter_slots > 0) {
    adapters_ = std::make_unique<AdapterSlots>(options_.adapter_slots, options_.max_adapter_rank,
                                               root.prefix);
    loader.set_adapter_slots(adapters_.get());
  }
  for (size_t i = 0; i < config_.layers.size(); ++i) {
    ASSIGN_OR_RETURN(layers_.emplace_back(),
                     sublayers_.LoadLayer(layout.LayerPrefix(i), config_.layers[i], loader));
  }
  ASSIGN_OR_RETURN(final_norm_, loader.LoadNorm(root.prefix + "norm", config_.hidden_size));
  RETURN_IF_ERROR(vocabulary_.Load(root, loader));
  if (pooler_ != nullptr) RETURN_IF_ERROR(pooler_->Load(vocabulary_, loader));
  RETURN_IF_ERROR(layout.RefuseUnusedTensors(loader, /*pools=*/pooler_ != nullptr));
  if (mtp_ != nullptr) {
    RETURN_IF_ERROR(LoadMtpModule(sources.mtp != nullptr ? *sources.mtp : sources.model,
                                  layout.MtpPrefix(), options, loader));
  }
  weight_bytes_ += loader.bytes();
  if (adapters_ != nullptr) {
    // The coordinator checks adapters against that list, without loading the model.
    CHECK(adapters_->targets() == AdapterTargetsOf(config_));
    weight_bytes_ +=
        adapters_->capacity() * static_cast<int64_t>(SizeOf(backend_.traits().activation_dtype));
  }
  return absl::OkStatus();
}

absl::Status Decoder::LoadMtpModule(const WeightSource& source, const std::string& prefix,
                                    TensorLoader::Options options, TensorLoader& model_loader) {
  options.quantization = config_.mtp->quantization;
  TensorLoader loader(source, std::move(options), backend_);
  RETURN_IF_ERROR(Annotate(mtp_->Load(prefix, loader), "the MTP module"));
  weight_bytes_ += loader.bytes();
  return mtp_->LoadDraftProjection(sharding_, model_loader);
}

absl::Status Decoder::Allocate(DType kv_dtype, const BatchLimits& limits) {
  max_tokens_ = limits.tokens;
  for (const CacheClass& cache_class : CacheClassesOf(config_)) {
    const KvShape shape{.heads = sharding_.ShareOf(cache_class).heads.size(),
                        .head_dim = cache_class.arrays[0].width,
                        .dtype = CacheDType(cache_class, kv_dtype, sixteen_bit_dtype_),
                        .layouts = std::vector(cache_class.layers.size(), cache_class.layout())};
    cache_shares_.push_back({cache_class, shape});
  }
  RETURN_IF_ERROR(residuals_.Allocate(limits.tokens, /*is_summed=*/sharding_.size > 1));
  RETURN_IF_ERROR(sublayers_.Allocate(cache_shares_, limits));
  if (mtp_ != nullptr) RETURN_IF_ERROR(mtp_->Allocate(limits));
  if (pooler_ != nullptr) RETURN_IF_ERROR(pooler_->Allocate(limits.tokens));
  if (adapters_ != nullptr) RETURN_IF_ERROR(adapters_->Allocate(backend_, limits.tokens));
  RETURN_IF_ERROR(
      hidden_states_.Allocate(backend_, config_.hidden_size, limits, /*for_mtp=*/mtp_ != nullptr));
  return vocabulary_.Allocate(limits.tokens);
}

absl::Status Decoder::WarmUpCollectives(Collective& collective) {
  for (int tokens = max_tokens_; tokens > 0; tokens /= 4) {
    RETURN_IF_ERROR(collective.AllReduce(residuals_.For(tokens).delta()));
    RETURN_IF_ERROR(vocabulary_.WarmUpGather(tokens, collective));
  }
  return backend_.Await();
}

void Decoder::Plan(std::span<const Range> runs, std::span<const StateRun> states,
                   std::span<const int32_t> token_adapters) {
  for (Mixer* mixer : mixers_) mixer->Plan({runs, states});
  plans_adapters_ = !token_adapters.empty();
  if (plans_adapters_) adapters_->kernels().Plan(token_adapters);
}

void Decoder::AcceptDrafts(const KvCache& cache, std::span<const StateRun> accepted) {
  if (accepted.empty()) return;
  for (Mixer* mixer : mixers_) mixer->AcceptDrafts(cache, accepted);
}

absl::Status Decoder::Forward(Pass pass) {
  if (plans_adapters_) pass.lora = &adapters_->kernels();
  for (Mixer* mixer : mixers_) mixer->BeginPass(pass);
  Residual residual = residuals_.For(pass.batch.tokens);
  RETURN_IF_ERROR(vocabulary_.Embed(pass, residual));
  for (const Layer& layer : layers_) RETURN_IF_ERROR(RunLayer(layer, pass, residual));
  residual.Norm(final_norm_.get(), hidden_states_.OfPass(pass.batch.tokens));
  if (mtp_ != nullptr) RETURN_IF_ERROR(mtp_->WriteCache(pass));
  return absl::OkStatus();
}

absl::StatusOr<View> Decoder::Logits(const int32_t* tokens, int count, Collective& collective) {
  return vocabulary_.Logits(hidden_states_.OfPass(max_tokens_), tokens, count, collective);
}

absl::Status Decoder::SampleRows(const int32_t* tokens, std::span<const SampleRow> rows,
                                 std::span<Sample> out, Collective& collective) {
  return vocabulary_.SampleRows(hidden_states_.OfPass(max_tokens_), tokens, rows, out, collective);
}

Cost Decoder::cost() const {
  Cost cost{.weights = 1.0 * config_.hidden_size * config_.vocab_size};
  for (const LayerConfig& layer : config_.layers) cost += sublayers_.CostOf(layer);
  return cost;
}

}  // namespace shardwell
