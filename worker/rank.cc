#include "worker/rank.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "base/host.h"
#include "base/status.h"
#include "model/config_digest.h"
#include "worker/pool_size.h"
#include "worker/speculation/mtp_drafter.h"
#include "worker/speculation/ngram_drafter.h"

namespace shardwell {
namespace {

// Fills in what the flags left to the worker.
rank::Cache ChooseCache(const rank::Assign& assign, const rank::Loaded& loaded,
                        const BackendTraits& traits) {
  constexpr uint64_t kHostBytes = uint64_t{4} << 30;
  rank::Cache cache = assign.cache();
  // Where the bits vary with the batch anyway, nothing is lost by taking another backend's blocks.
  if (!cache.has_reuse_any()) cache.set_reuse_any(!traits.batch_invariant);
  // A CPU's pool is in host memory already.
  if (!cache.has_host_bytes() && traits.has_device_memory && !cache.store().empty()) {
    uint64_t pool_bytes = 0;
    for (const rank::Pool& pool : loaded.pools()) pool_bytes += pool.pages() * pool.page_bytes();
    cache.set_host_bytes(
        std::min({kHostBytes, UsableMemoryBytes() / 8 / assign.host_ranks(), 2 * pool_bytes}));
  }
  return cache;
}

RankShards::Options ShardOptions(const rank::Assign& assign, const rank::Cache& cache,
                                 const Decoder& decoder, const std::string& numerics_id) {
  const ModelConfig& config = decoder.config();
  const DType dtype = decoder.cache_shares()[0].shape.dtype;
  const Sharding& sharding = decoder.sharding();
  std::vector<RankShards::StoredClass> classes;
  for (const auto& [cache_class, shape] : decoder.cache_shares()) {
    const int kv_heads = cache_class.arrays[0].heads;
    const KvShare share = sharding.KvShareOf(kv_heads);
    classes.push_back({.kind = {.numerics_id = numerics_id,
                                .writer = {share.writer, sharding.size, share.heads},
                                .head_dim = shape.head_dim,
                                .dtype = shape.dtype,
                                .shard_class = ParseShardClass(cache_class.name).value(),
                                .layout = cache_class.layout(),
                                .layers = cache_class.layers,
                                .model_kv_heads = kv_heads,
                                .group_kv_heads = share.written_heads},
                       .needed_for_hit = cache_class.needed_for_hit});
  }
  if (config.mtp) classes[config.mtp->layer.cache_class].belongs_to_mtp = true;
  return {
      .classes = std::move(classes),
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

// Returns the drafter that `assign` asks for, or null for none.
absl::StatusOr<std::unique_ptr<Drafter>> MakeDrafter(const rank::Assign& assign,
                                                     StepContext& context) {
  if (context.decoder.mtp() != nullptr) return MtpDrafter::Create(context, assign.sampled_vocab());
  const rank::Speculation& speculation = assign.speculation();
  if (speculation.max_match() == 0) return nullptr;
  return std::make_unique<NgramDrafter>(context.limits.sequences, speculation.min_match(),
                                        speculation.max_match());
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
  BatchLimits limits = LimitsOf(assign, self->traits_);
  rank::Loaded& description = self->description_;
  description.set_max_sequences(limits.sequences);
  description.set_max_batched_tokens(limits.tokens);
  description.set_needs_unique_id(self->traits_.has_collectives && assign.size() > 1);
  self->warm_up_tokens_ = std::min({kPageTokens, limits.tokens, limits.length - 1});
  // For the token that a sequence repeats after a hit, to recover its state.
  if (source.config.mtp) limits.tokens += std::min(limits.sequences, limits.tokens);

  RETURN_IF_ERROR(self->LoadModel(limits, features));
  if (self->traits_.has_fast_paths) {
    RETURN_IF_ERROR(IfOutOfMemory(self->CheckGpu(), "the self-check", kMoreMemory));
  }
  RETURN_IF_ERROR(self->CreateCache(limits));
  if (self->traits_.has_fast_paths) self->self_check_->ApplyBitTest();
  RETURN_IF_ERROR(IfOutOfMemory(self->CreateRunner(limits), "the page tables", kSmallerSteps));
  description.set_numerics_id(self->NumericsId());
  RETURN_IF_ERROR(self->CreateTiers());
  self->checker_.emplace(assign, description);
  return self;
}

bool Rank::uses(GpuFeature feature) const {
  return traits_.has_fast_paths && self_check_->trials().usable().Has(feature);
}

// Of the GPU's features, only cuBLASLt changes the bits under --deterministic. Without that flag,
// the bits vary anyway.
std::string Rank::NumericsId() const {
  constexpr size_t kDigits = 16;
  Sha256 hash;
  hash.Field("backend", backend_->Numerics()).Field("tp_size", absl::StrCat(assign_.size()));
  if (traits_.has_fast_paths && assign_.deterministic() && !uses(GpuFeature::kCublasLt)) {
    hash.Field("gemm", "tiled");
  }
  return ToHex(hash.Finish()).substr(0, kDigits);
}

bool Rank::CanUse(GpuFeatures features) const {
  return !traits_.has_fast_paths || self_check_->trials().Covers(features);
}

absl::Status Rank::Use(GpuFeatures features) {
  if (!traits_.has_fast_paths) return absl::OkStatus();
  self_check_->trials().Allow(features);
  const std::string numerics_id = NumericsId();
  if (numerics_id == description_.numerics_id()) return absl::OkStatus();
  // The tiers hold blocks of the old id, and file new ones under it.
  tiers_.reset();
  description_.set_numerics_id(numerics_id);
  return CreateTiers();
}

absl::Status Rank::CreateTiers() {
  const rank::Cache cache = ChooseCache(assign_, description_, traits_);
  if (cache.store().empty() && cache.host_bytes() == 0) return absl::OkStatus();
  if (cache.host_bytes() > UsableMemoryBytes()) {
    return Invalid("--cache-host-size must be at most this host's memory (", UsableMemoryBytes(),
                   ")");
  }
  description_.set_saves_blocks(true);
  ASSIGN_OR_RETURN(tiers_, CacheTiers::Create({.settings = cache,
                                               .shards = ShardOptions(assign_, cache, *decoder_,
                                                                      description_.numerics_id()),
                                               .send = send_,
                                               .weights = source_.weights.get(),
                                               .mtp_weights = source_.mtp_weights.get()},
                                              *backend_, cache_));
  return absl::OkStatus();
}

absl::Status Rank::LoadModel(const BatchLimits& limits, GpuFeatures features) {
  const WeightFormat format{
      .dtype = traits_.single_dtype ? traits_.activations : ParseDType(assign_.dtype()),
      .int8 = assign_.int8_weights()};
  MatrixObserver observer;
  if (traits_.has_fast_paths) {
    self_check_ = std::make_unique<SelfCheck>(
        *backend_, SelfCheck::Options{features, assign_.deterministic(), format, limits, send_});
    observer = self_check_->observer();
  }
  const ModelConfig& config = source_.config;
  decoder_ = std::make_unique<Decoder>(config, Sharding(config, index_, assign_.size()), *backend_);
  RETURN_IF_ERROR(
      IfOutOfMemory(decoder_->Load({*source_.weights, source_.mtp_weights.get()}, format, observer),
                    "the weights", kMoreMemory));
  description_.set_weight_bytes(decoder_->weight_bytes());
  return IfOutOfMemory(decoder_->Allocate(KvDType(assign_), limits), "a step's buffers",
                       kSmallerSteps);
}

absl::Status Rank::CheckGpu() {
  RETURN_IF_ERROR(self_check_->CheckRank(*decoder_));
  ASSIGN_OR_RETURN(const GemmChoices choices, self_check_->TimeGemms());
  description_.mutable_gemm_choices()->insert(choices.begin(), choices.end());
  return absl::OkStatus();
}

absl::Status Rank::CreateCache(const BatchLimits& limits) {
  const PoolBudget budget{.pools = PoolNeedsOf(*decoder_, *backend_),
                          .limits = limits,
                          .ranks = assign_.size(),
                          .host_ranks = assign_.host_ranks(),
                          .given_bytes = assign_.kv_cache_bytes(),
                          .gpu_utilization = assign_.gpu_memory_utilization(),
                          .graphs = uses(GpuFeature::kGraphs)};
  ASSIGN_OR_RETURN(const std::vector<int> pages,
                   IfOutOfMemory(ChoosePoolSizes(budget, *backend_, *decoder_), "the largest step",
                                 kSmallerSteps));
  for (size_t i = 0; i < pages.size(); ++i) {
    rank::Pool& pool = *description_.add_pools();
    pool.set_retention(budget.pools[i].retention == Retention::kLastWindow
                           ? rank::Pool::LAST_WINDOW
                           : rank::Pool::WHOLE_PREFIX);
    pool.set_window(budget.pools[i].window);
    pool.set_pages(pages[i]);
    pool.set_page_bytes(budget.pools[i].page_bytes);
  }
  ASSIGN_OR_RETURN(
      cache_,
      IfOutOfMemory(KvCache::Create(*backend_, decoder_->cache_shares(), pages), "the KV pool",
                    "lower --kv-cache-memory-bytes or --gpu-memory-utilization"));
  return absl::OkStatus();
}

absl::Status Rank::CreateRunner(const BatchLimits& limits) {
  context_ = std::make_unique<StepContext>(*backend_, *decoder_, cache_, limits);
  StepRunner::Options options{.sampled_vocab = assign_.sampled_vocab(),
                              .max_drafts = assign_.speculation().max_drafts(),
                              .adaptive = assign_.speculation().adaptive()};
  ASSIGN_OR_RETURN(options.drafter, MakeDrafter(assign_, *context_));
  ASSIGN_OR_RETURN(runner_, StepRunner::Create(std::move(options), *context_));
  return absl::OkStatus();
}

absl::Status Rank::WarmUp(Collective& collective, const GemmChoices& gemms) {
  if (traits_.has_fast_paths) {
    RETURN_IF_ERROR(backend_->accelerator().UseGemms(gemms));
    RETURN_IF_ERROR(self_check_->CheckGroup(collective, *decoder_, *runner_));
  }
  rank::StepPlan plan;
  rank::Row& row = *plan.add_rows();
  row.set_tokens(warm_up_tokens_);
  for (int pool = 0; pool < cache_.pool_count(); ++pool) row.add_page_tables()->add_pages(0);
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
  if (traits_.constant_time_per_token || seconds_per_token_ == 0 || seconds < seconds_per_token_)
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
