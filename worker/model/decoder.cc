#include "worker/model/decoder.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "base/status.h"
#include "model/sixteen_bit_type.h"

namespace shardwell {
namespace {

std::string LayerPrefix(std::string_view root_prefix, size_t layer) {
  return absl::StrCat(root_prefix, "layers.", layer, ".");
}

// Unless a family has a prefix for its MTP module, the module's layers are numbered on from the
// model's last layer.
std::string MtpPrefix(const ModelConfig& config, const TensorNames::Root& root, int mtp_layer) {
  if (!config.tensors.mtp.prefix.empty()) return config.tensors.mtp.prefix;
  return LayerPrefix(config.tensors.mtp.under_root ? root.prefix : "model.",
                     config.layers.size() + mtp_layer);
}

// Returns the root that the checkpoint has. If it has none, the first names what is missing.
const TensorNames::Root& FindRoot(const TensorNames& names, const TensorLoader& loader) {
  for (const TensorNames::Root& root : names.roots) {
    if (loader.Has(root.prefix + "norm.weight")) return root;
  }
  return names.roots[0];
}

// Whether a checkpoint may have this tensor although the decoder has no use for it.
bool MayBeUnused(const ModelConfig& config, const TensorNames::Root& root, std::string_view name) {
  // Old checkpoints store RoPE's frequencies, which follow from the config.
  if (name.ends_with("rotary_emb.inv_freq")) return true;
  // An MTP module is loaded apart or not at all, and has copies of the model's two tables.
  for (int i = 0; i < config.mtp_layers; ++i) {
    if (name.starts_with(MtpPrefix(config, root, i))) return true;
  }
  const std::string& mtp_prefix = config.tensors.mtp.prefix;
  if (!mtp_prefix.empty() && name.starts_with(mtp_prefix)) return true;
  const auto is_in_name = [name](const std::string& word) { return absl::StrContains(name, word); };
  return !name.starts_with(root.prefix) &&
         std::ranges::any_of(config.tensors.other_modalities, is_in_name);
}

// A tensor that was not loaded may stand for a feature that we would silently leave out.
absl::Status RefuseUnusedTensors(const ModelConfig& config, const TensorNames::Root& root,
                                 const TensorLoader& loader) {
  std::vector<std::string> unused = loader.UnusedNames();
  std::erase_if(unused, [&](const std::string& name) { return MayBeUnused(config, root, name); });
  if (unused.empty()) return absl::OkStatus();
  return Invalid("the checkpoint has tensor ", unused[0], " (and ", unused.size() - 1,
                 " more), which a ", config.model_type, " model with this config.json lacks");
}

// An indexer's keys keep 16 bits beside an FP8 cache, since their rounding changes which tokens are
// chosen.
DType CacheDType(const CacheClass& cache_class, DType kv_dtype, DType sixteen_bit_dtype) {
  if (cache_class.contents == CacheContents::kState) return DType::kF32;
  const bool is_index = cache_class.contents == CacheContents::kIndexKeys;
  return is_index && kv_dtype == DType::kFp8 ? sixteen_bit_dtype : kv_dtype;
}

}  // namespace

Decoder::Decoder(ModelConfig config, Sharding sharding, Backend& backend)
    : config_(std::move(config)), sharding_(sharding), backend_(backend) {
  for (int c = 0; c < sublayers_.mixer_count(); ++c) {
    if (!config_.IsMtpClass(c)) mixers_.push_back(&sublayers_.mixer(c));
  }
  if (config_.mtp) {
    mtp_ = std::make_unique<MtpModule>(
        MtpModule::Shared{config_, backend_, sublayers_, vocabulary_, residuals_, hidden_states_});
  }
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
  const TensorNames::Root& root = FindRoot(config_.tensors, loader);
  for (size_t i = 0; i < config_.layers.size(); ++i) {
    ASSIGN_OR_RETURN(layers_.emplace_back(),
                     sublayers_.LoadLayer(LayerPrefix(root.prefix, i), config_.layers[i], loader));
  }
  ASSIGN_OR_RETURN(final_norm_, loader.LoadNorm(root.prefix + "norm", config_.hidden_size));
  RETURN_IF_ERROR(vocabulary_.Load(root, loader));
  RETURN_IF_ERROR(RefuseUnusedTensors(config_, root, loader));
  if (mtp_ != nullptr) {
    RETURN_IF_ERROR(
        LoadMtpModule(sources.mtp != nullptr ? *sources.mtp : sources.model, options, loader));
  }
  weight_bytes_ += loader.bytes();
  return absl::OkStatus();
}

absl::Status Decoder::LoadMtpModule(const WeightSource& source, TensorLoader::Options options,
                                    TensorLoader& model_loader) {
  options.quantization = config_.mtp->quantization;
  TensorLoader loader(source, std::move(options), backend_);
  RETURN_IF_ERROR(
      Annotate(mtp_->Load(MtpPrefix(config_, FindRoot(config_.tensors, model_loader), 0), loader),
               "the MTP module"));
  weight_bytes_ += loader.bytes();
  // The draft tokens are shared among the ranks, and each rank needs at least one.
  if (config_.mtp->draft_tokens.size() < sharding_.size) return absl::OkStatus();
  return mtp_->LoadDraftProjection(model_loader);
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

void Decoder::Plan(std::span<const Range> runs, std::span<const StateRun> states) {
  for (Mixer* mixer : mixers_) mixer->Plan({runs, states});
}

void Decoder::AcceptDrafts(const KvCache& cache, std::span<const StateRun> accepted) {
  if (accepted.empty()) return;
  for (Mixer* mixer : mixers_) mixer->AcceptDrafts(cache, accepted);
}

absl::Status Decoder::Forward(const Pass& pass) {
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
