#include "worker/rank.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "base/host.h"
#include "base/status.h"
#include "worker/pool_size.h"
#include "worker/speculation/ngram_drafter.h"

namespace shardwell {
namespace {

// Fills in what the flags left to the worker.
rank::Cache ChooseCache(const rank::Assign& assign, const rank::Loaded& loaded, bool accelerated) {
  constexpr uint64_t kHostBytes = uint64_t{4} << 30;
  rank::Cache cache = assign.cache();
  if (!cache.has_reuse_any()) cache.set_reuse_any(accelerated && !assign.deterministic());
  // A CPU's pool is in host memory already.
  if (!cache.has_host_bytes() && accelerated && !cache.store().empty()) {
    const uint64_t pool =
        loaded.pages() * loaded.page_bytes() + loaded.window_pages() * loaded.window_page_bytes();
    cache.set_host_bytes(
        std::min({kHostBytes, UsableMemoryBytes() / 8 / assign.host_ranks(), 2 * pool}));
  }
  return cache;
}

RankShards::Options ShardOptions(const rank::Assign& assign, int index, const rank::Cache& cache,
                                 const Decoder& decoder, const std::string& numerics_id) {
  const ModelConfig& config = decoder.config();
  const DType dtype = decoder.kv_shapes()[LayerClass::kFull].dtype;
  const Sharding sharding(config, index, assign.size());
  ByClass<ShardKind> kinds;
  for (const LayerClass c : kLayerClasses) {
    if (!config.Has(c)) continue;
    const AttentionConfig& attention = config.attention[c];
    const KvShare share = sharding.KvShareOf(attention.kv_heads);
    kinds[c] = {.numerics_id = numerics_id,
                .writer = {share.writer, sharding.size, share.heads},
                .head_dim = attention.head_dim,
                .dtype = dtype,
                .layer_class = c,
                .layout = attention.layout(),
                .layers = attention.layers,
                .model_kv_heads = attention.kv_heads,
                .group_kv_heads = share.written_heads};
  }
  return {
      .kinds = std::move(kinds),
      .identity = {.config = DigestOf(config),
                   .weight_dtype = assign.dtype(),
                   .kv_dtype = dtype,
                   .model_revision = kModelRevision,
                   .quantization = assign.int8_weights() ? "int8" : ""},
      .rank = sharding.rank,
      .reuse = cache.reuse_any() ? ShardStore::Reuse::kAny : ShardStore::Reuse::kExact,
      .limits = {cache.max_bytes(), cache.max_age_ms() > 0 ? absl::Milliseconds(cache.max_age_ms())
                                                           : absl::InfiniteDuration()}};
}

BatchLimits LimitsOf(const rank::Assign& assign, const BackendTraits& traits) {
  return {.sequences =
              assign.max_sequences() > 0 ? assign.max_sequences() : traits.default_batch_sequences,
          .tokens = assign.max_batched_tokens() > 0 ? assign.max_batched_tokens()
                                                    : traits.default_batch_tokens,
          .length = assign.max_model_len()};
}

StepRunner::Options RunnerOptions(const rank::Assign& assign, const BatchLimits& limits) {
  const rank::Speculation& speculation = assign.speculation();
  return {.limits = limits,
          .sampled_vocab = assign.sampled_vocab(),
          .drafter = speculation.max_match() > 0
                         ? Drafter(NgramDrafter(speculation.min_match(), speculation.max_match()))
                         : nullptr,
          .max_drafts = speculation.max_drafts(),
          .adaptive = speculation.adaptive()};
}

DType KvDType(const rank::Assign& assign) {
  return ParseDType(assign.kv_cache_dtype()).value_or(DType::kF16);
}

// A float32 checkpoint that is left to `auto` may be rounded to the type of its KV.
ComputeOptions ComputeOf(const rank::Assign& assign, const ModelConfig& config) {
  const DType stored = config.dtype == DType::kF32 ? KvDType(assign) : config.dtype;
  return {.weights = ParseDType(assign.dtype()).value_or(stored),
          .kv = KvDType(assign),
          .deterministic = assign.deterministic()};
}

absl::Status IfOutOfMemory(const absl::Status& status, std::string_view what,
                           std::string_view remedy) {
  if (!absl::IsResourceExhausted(status)) return status;
  return absl::ResourceExhaustedError(absl::StrCat(what, ": ", status.message(), "; ", remedy));
}

template <typename T>
absl::StatusOr<T> IfOutOfMemory(absl::StatusOr<T> result, std::string_view what,
                                std::string_view remedy) {
  if (result.ok()) return result;
  return IfOutOfMemory(result.status(), what, remedy);
}

constexpr std::string_view kMoreMemory =
    "raise --tensor-parallel-size, or stop what else uses that memory";
constexpr std::string_view kSmallerSteps =
    "lower --max-num-batched-tokens, --max-num-seqs or --max-model-len";

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> Rank::OpenBackend(const rank::Assign& assign,
                                                           const ModelConfig& config,
                                                           const DeviceOptions& options) {
  return IfOutOfMemory(OpenDevice(options, ComputeOf(assign, config)), "the device",
                       "stop what else uses that memory");
}

Rank::Rank(const rank::Assign& assign, int index, const ModelSource& source,
           std::unique_ptr<Backend> backend, Send send)
    : assign_(assign),
      index_(index),
      source_(source),
      send_(std::move(send)),
      backend_(std::move(backend)) {}

absl::StatusOr<std::unique_ptr<Rank>> Rank::Load(const rank::Assign& assign, int index,
                                                 const ModelSource& source, GpuFeatures features,
                                                 std::unique_ptr<Backend> opened, Send send) {
  std::unique_ptr<Rank> self(new Rank(assign, index, source, std::move(opened), std::move(send)));
  Backend& backend = *self->backend_;
  BatchLimits limits = LimitsOf(assign, backend.traits());
  rank::Loaded& description = self->description_;
  description.set_max_sequences(limits.sequences);
  description.set_max_batched_tokens(limits.tokens);
  description.set_needs_unique_id(backend.accelerator() != nullptr && assign.size() > 1);
  self->warm_up_tokens_ = std::min({kPageTokens, limits.tokens, limits.length - 1});
  // For the token that a sequence repeats after a hit, to recover its state.
  if (source.config.mtp_layer) limits.tokens += std::min(limits.sequences, limits.tokens);

  RETURN_IF_ERROR(self->LoadModel(limits, features));
  if (self->accelerated()) {
    RETURN_IF_ERROR(IfOutOfMemory(self->CheckGpu(), "the self-check", kMoreMemory));
  }
  RETURN_IF_ERROR(self->CreatePool(limits));
  if (self->accelerated()) self->self_check_->ApplyBitTest();
  ASSIGN_OR_RETURN(self->runner_,
                   IfOutOfMemory(StepRunner::Create(RunnerOptions(assign, limits), backend,
                                                    *self->decoder_, self->pools_),
                                 "the page tables", kSmallerSteps));
  description.set_numerics_id(self->NumericsId());
  RETURN_IF_ERROR(self->CreateTiers());
  self->checker_.emplace(assign, description);
  return self;
}

bool Rank::uses(GpuFeature feature) const {
  return accelerated() && self_check_->trials().usable().Has(feature);
}

// Of the GPU's features, only cuBLASLt changes the bits under --deterministic. Without that flag,
// the bits vary anyway.
std::string Rank::NumericsId() const {
  constexpr size_t kDigits = 16;
  Sha256 hash;
  hash.Field("backend", backend_->Numerics()).Field("tp_size", absl::StrCat(assign_.size()));
  if (accelerated() && assign_.deterministic() && !uses(GpuFeature::kCublasLt)) {
    hash.Field("gemm", "tiled");
  }
  return ToHex(hash.Finish()).substr(0, kDigits);
}

bool Rank::CanUse(GpuFeatures features) const {
  return !accelerated() || self_check_->trials().Covers(features);
}

absl::Status Rank::Use(GpuFeatures features) {
  if (!accelerated()) return absl::OkStatus();
  self_check_->trials().Allow(features);
  const std::string numerics_id = NumericsId();
  if (numerics_id == description_.numerics_id()) return absl::OkStatus();
  // The tiers hold blocks of the old id, and file new ones under it.
  tiers_.reset();
  description_.set_numerics_id(numerics_id);
  return CreateTiers();
}

absl::Status Rank::CreateTiers() {
  const rank::Cache cache = ChooseCache(assign_, description_, accelerated());
  if (cache.store().empty() && cache.host_bytes() == 0) return absl::OkStatus();
  if (cache.host_bytes() > UsableMemoryBytes()) {
    return Invalid("--cache-host-size must be at most this host's memory (", UsableMemoryBytes(),
                   ")");
  }
  description_.set_saves_blocks(true);
  ASSIGN_OR_RETURN(
      tiers_,
      CacheTiers::Create(
          {.settings = cache,
           .shards = ShardOptions(assign_, index_, cache, *decoder_, description_.numerics_id()),
           .window = decoder_->config().attention[LayerClass::kWindow].window,
           .send = send_,
           .weights = source_.weights.get(),
           .head = source_.head.get()},
          *backend_, pools_));
  return absl::OkStatus();
}

absl::Status Rank::LoadModel(const BatchLimits& limits, GpuFeatures features) {
  // An accelerator multiplies like by like.
  const WeightFormat format{
      .dtype = accelerated() ? backend_->traits().activations : ParseDType(assign_.dtype()),
      .int8 = assign_.int8_weights()};
  MatrixObserver observer;
  if (accelerated()) {
    self_check_ = std::make_unique<SelfCheck>(
        *backend_, SelfCheck::Options{features, assign_.deterministic(), format, limits, send_});
    observer = self_check_->observer();
  }
  const ModelConfig& config = source_.config;
  const Sharding sharding(config, index_, assign_.size());
  ASSIGN_OR_RETURN(
      ModelWeights weights,
      IfOutOfMemory(LoadWeights(config, sharding, {*source_.weights, source_.head.get()}, format,
                                *backend_, observer),
                    "the weights", kMoreMemory));
  description_.set_weight_bytes(weights.bytes);
  ASSIGN_OR_RETURN(decoder_, IfOutOfMemory(Decoder::Create(config, sharding, std::move(weights),
                                                           KvDType(assign_), limits, *backend_),
                                           "a step's buffers", kSmallerSteps));
  return absl::OkStatus();
}

absl::Status Rank::CheckGpu() {
  RETURN_IF_ERROR(self_check_->CheckRank(*decoder_));
  ASSIGN_OR_RETURN(const GemmChoices choices, self_check_->TimeGemms());
  description_.mutable_gemm_choices()->insert(choices.begin(), choices.end());
  return absl::OkStatus();
}

absl::Status Rank::CreatePool(const BatchLimits& limits) {
  const ByClass<KvShape>& shapes = decoder_->kv_shapes();
  const auto page_bytes = [&](LayerClass c) {
    return shapes[c].layouts.empty() ? 0 : static_cast<int64_t>(backend_->PageBytes(shapes[c]));
  };
  const int window = decoder_->config().attention[LayerClass::kWindow].window;
  const PoolBudget budget{
      .limits = limits,
      .page_bytes = page_bytes(LayerClass::kFull) + page_bytes(LayerClass::kDraft),
      .window_page_bytes = page_bytes(LayerClass::kWindow),
      // The token that is repeated for the head looks one further back.
      .window = window > 0 && decoder_->has_head() ? window + 1 : window,
      .weight_bytes = description_.weight_bytes(),
      .ranks = assign_.size(),
      .host_ranks = assign_.host_ranks(),
      .given_bytes = assign_.kv_cache_bytes(),
      .gpu_utilization = assign_.gpu_memory_utilization(),
      .graphs = uses(GpuFeature::kGraphs)};
  ASSIGN_OR_RETURN(const PoolSizes sizes, IfOutOfMemory(PoolPages(budget, *backend_, *decoder_),
                                                        "the largest step", kSmallerSteps));
  description_.set_pages(sizes.pages);
  description_.set_page_bytes(budget.page_bytes);
  description_.set_window(budget.window);
  description_.set_window_pages(sizes.window_pages);
  description_.set_window_page_bytes(budget.window_page_bytes);
  ASSIGN_OR_RETURN(
      pools_,
      IfOutOfMemory(CreateKvPools(*backend_, shapes, sizes.pages, sizes.window_pages),
                    "the KV pool", "lower --kv-cache-memory-bytes or --gpu-memory-utilization"));
  return absl::OkStatus();
}

absl::Status Rank::WarmUp(Collective& collective, const GemmChoices& gemms) {
  if (accelerated()) {
    RETURN_IF_ERROR(backend_->accelerator()->UseGemms(gemms));
    RETURN_IF_ERROR(self_check_->CheckGroup(collective, *decoder_, *runner_));
  }
  rank::StepPlan plan;
  rank::Row& row = *plan.add_rows();
  row.set_tokens(warm_up_tokens_);
  row.add_pages(0);
  row.add_window_pages(0);
  rank::SlotInit& init = *row.mutable_init();
  init.mutable_tokens()->Resize(warm_up_tokens_, 0);
  init.set_prompt_length(warm_up_tokens_);
  init.set_max_length(warm_up_tokens_ + 1);
  init.mutable_sampling()->set_repetition_penalty(1);
  return TimeStep(plan, collective, nullptr).status();
}

absl::StatusOr<rank::StepResult> Rank::Run(const rank::StepPlan& plan, Collective* collective,
                                           MaskMailbox& masks) {
  RETURN_IF_ERROR(checker_->Check(plan));
  if (!plan.saves().empty() && tiers_ != nullptr) tiers_->Save(plan);
  if (collective == nullptr) return absl::AbortedError("the epoch has ended");
  return TimeStep(plan, *collective, &masks);
}

absl::StatusOr<rank::StepResult> Rank::TimeStep(const rank::StepPlan& plan, Collective& collective,
                                                MaskMailbox* masks) {
  const absl::Time start = absl::Now();
  absl::StatusOr<rank::StepResult> result = runner_->Run(plan, collective, masks);
  int tokens = 0;
  for (const rank::Row& row : plan.rows()) tokens += row.tokens();
  if (tokens < warm_up_tokens_ || !result.ok()) return result;
  const double seconds = absl::ToDoubleSeconds(absl::Now() - start) / tokens;
  // A GPU's small steps say little of what a prompt would cost it.
  if (!accelerated() || seconds_per_token_ == 0 || seconds < seconds_per_token_)
    seconds_per_token_ = seconds;
  return result;
}

void Rank::Leave() {
  if (tiers_ != nullptr) {
    tiers_->restorer().DropAll();
    // The next epoch takes every page for free, and would overwrite one that is being saved.
    tiers_->AwaitExports();
  }
  runner_->Reset();
}

absl::Status Rank::Restore(rank::Restore restore, bool prefetch) {
  if (tiers_ == nullptr) return Invalid("the coordinator asked a rank with no store for blocks");
  RETURN_IF_ERROR(checker_->Check(restore, prefetch));
  if (prefetch) {
    tiers_->restorer().Prefetch(std::move(restore));
  } else {
    tiers_->restorer().Start(std::move(restore), absl::Seconds(seconds_per_token_ * kBlockTokens));
  }
  return absl::OkStatus();
}

bool Rank::FlushSaves(absl::Time deadline) { return tiers_ == nullptr || tiers_->Flush(deadline); }

}  // namespace shardwell
