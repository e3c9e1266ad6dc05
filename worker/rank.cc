#include "worker/rank.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "base/host.h"
#include "base/status.h"
#include "worker/assign_options.h"
#include "worker/footprint.h"
#include "worker/pool_size.h"
#include "worker/speculation/mtp_drafter.h"
#include "worker/speculation/ngram_drafter.h"

namespace shardwell {
namespace {

// Returns the drafter that `assign` asks for, or null if speculation is off.
absl::StatusOr<std::unique_ptr<Drafter>> MakeDrafter(const rank::Assign& assign,
                                                     StepContext& context) {
  if (context.decoder.mtp() != nullptr) return MtpDrafter::Create(context, assign.sampled_vocab());
  const rank::Speculation& speculation = assign.speculation();
  if (speculation.max_match() == 0) return nullptr;
  return std::make_unique<NgramDrafter>(context.limits.sequences, speculation.min_match(),
                                        speculation.max_match());
}

// If `status` is a lack of memory, adds what was being allocated and what the user can do about it.
absl::Status ExplainOutOfMemory(const absl::Status& status, std::string_view what,
                                std::string_view remedy) {
  if (!absl::IsResourceExhausted(status)) return status;
  return absl::ResourceExhaustedError(absl::StrCat(what, ": ", status.message(), "; ", remedy));
}

template <typename T>
absl::StatusOr<T> ExplainOutOfMemory(absl::StatusOr<T> result, std::string_view what,
                                     std::string_view remedy) {
  if (result.ok()) return result;
  return ExplainOutOfMemory(result.status(), what, remedy);
}

constexpr std::string_view kMoreMemoryAdvice =
    "raise --tensor-parallel-size, or stop what else uses that memory";
constexpr std::string_view kSmallerStepsAdvice =
    "lower --max-num-batched-tokens, --max-num-seqs or --max-model-len";

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> Rank::OpenBackend(const rank::Assign& assign,
                                                           const ModelConfig& config,
                                                           const DeviceOptions& options) {
  return ExplainOutOfMemory(OpenDevice(options, ComputeOptionsOf(assign, config)), "the device",
                            "stop what else uses that memory");
}

Rank::Rank(const rank::Assign& assign, const rank::Seat& seat, const ModelSource& source,
           std::unique_ptr<Backend> backend, BlockNetwork& network, Send send)
    : assign_(assign),
      index_(seat.rank()),
      size_(seat.size()),
      host_ranks_(seat.host_ranks()),
      source_(source),
      network_(network),
      send_(std::move(send)),
      backend_(std::move(backend)) {}

absl::StatusOr<std::unique_ptr<Rank>> Rank::Load(const rank::Assign& assign, const rank::Seat& seat,
                                                 const ModelSource& source, GpuFeatures features,
                                                 std::unique_ptr<Backend> backend,
                                                 BlockNetwork& network, Send send) {
  std::unique_ptr<Rank> self(
      new Rank(assign, seat, source, std::move(backend), network, std::move(send)));
  const BatchLimits step = BatchLimitsOf(assign, self->traits_);
  rank::Loaded& description = self->description_;
  description.set_max_sequences(step.sequences);
  description.set_max_batched_tokens(step.tokens);
  description.set_needs_unique_id(self->traits_.has_collectives && seat.size() > 1);
  self->warm_up_tokens_ = std::min({kPageTokens, step.tokens, step.length - 1});
  const BatchLimits limits = BufferLimitsOf(assign, source.config, self->traits_);

  RETURN_IF_ERROR(self->LoadModel(limits, features));
  if (self->traits_.has_fast_paths) {
    RETURN_IF_ERROR(ExplainOutOfMemory(self->RunSelfCheck(), "the self-check", kMoreMemoryAdvice));
  }
  RETURN_IF_ERROR(self->CreateCache(limits));
  if (self->traits_.has_fast_paths) self->self_check_->ApplyBitTest();
  RETURN_IF_ERROR(
      ExplainOutOfMemory(self->CreateRunner(limits), "the page tables", kSmallerStepsAdvice));
  description.set_numerics_id(self->NumericsId());
  RETURN_IF_ERROR(self->CreateTiers());
  self->checker_.emplace(assign, description);
  return self;
}

bool Rank::uses(GpuFeature feature) const {
  return traits_.has_fast_paths && self_check_->trials().usable().Has(feature);
}

// Under plain --deterministic, cuBLASLt is the only one of the GPU's features that changes the
// bits. Any other candidate is used only if it gives those of our own kernel, as under `any-size`
// cuBLASLt must too. Without the flag the last bits vary anyway, but the libraries' kernels change
// more than those: some round their activations to FP8.
std::string Rank::NumericsId() const {
  constexpr size_t kDigits = 16;
  Sha256 hash;
  // A size-invariant backend computes what a single rank does, so it has that size's id.
  const int size = traits_.size_invariant ? 1 : size_;
  hash.Field("backend", backend_->Numerics()).Field("tp_size", absl::StrCat(size));
  if (!traits_.size_invariant && assign_.deterministic() && !uses(GpuFeature::kCublasLt)) {
    hash.Field("gemm", "tiled");
  }
  for (const GpuFeature feature : {GpuFeature::kFlashInferPrefill, GpuFeature::kFlashInferMla,
                                   GpuFeature::kCublasLtFp8, GpuFeature::kCutlassExperts}) {
    if (!assign_.deterministic() && uses(feature)) hash.Field("candidate", NameOf(feature));
  }
  if (size > 1 && decoder_->sharding().whole_experts) hash.Field("experts", "whole");
  // An MTP module's format can decide these two for the whole model.
  if (size > 1 && traits_.splits_by_outputs) hash.Field("split", "outputs");
  if (size > 1 && decoder_->sharding().cuts_between_groups) hash.Field("split", "groups");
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
  // The tiers hold blocks of the old numerics id, and would save new blocks under it.
  tiers_.reset();
  description_.set_numerics_id(numerics_id);
  return CreateTiers();
}

absl::Status Rank::CreateTiers() {
  const rank::Cache cache = CacheSettingsOf(assign_, description_, traits_, host_ranks_);
  if (cache.store().empty() && cache.host_bytes() == 0) return absl::OkStatus();
  if (cache.host_bytes() > UsableMemoryBytes()) {
    return Invalid("--cache-host-size must be at most this host's memory (", UsableMemoryBytes(),
                   ")");
  }
  description_.set_saves_blocks(true);
  description_.set_reuses_any(cache.reuse_any());
  ASSIGN_OR_RETURN(tiers_, CacheTiers::Create({.settings = cache,
                                               .rank = index_,
                                               .kinds = ShardKindsOf(assign_, cache, *decoder_,
                                                                     description_.numerics_id()),
                                               .send = send_,
                                               .network = &network_,
                                               .weights = source_.weights.get(),
                                               .mtp_weights = source_.mtp_weights.get()},
                                              *backend_, cache_));
  return absl::OkStatus();
}

absl::Status Rank::LoadModel(const BatchLimits& limits, GpuFeatures features) {
  const WeightFormat format = WeightFormatOf(assign_, traits_);
  MatrixObserver observer;
  if (traits_.has_fast_paths) {
    self_check_ = std::make_unique<SelfCheck>(
        *backend_, SelfCheck::Options{features, assign_.deterministic(), format, limits, send_});
    observer = self_check_->observer();
  }
  const ModelConfig& config = source_.config;
  decoder_ = std::make_unique<Decoder>(config, ShardingOf(assign_, config, traits_, index_, size_),
                                       *backend_, DecoderOptionsOf(assign_));
  RETURN_IF_ERROR(ExplainOutOfMemory(
      decoder_->Load({*source_.weights, source_.mtp_weights.get()}, format, observer),
      "the weights", kMoreMemoryAdvice));
  description_.set_weight_bytes(decoder_->weight_bytes());
  return ExplainOutOfMemory(decoder_->Allocate(KvDTypeOf(assign_), limits), "a step's buffers",
                            kSmallerStepsAdvice);
}

absl::Status Rank::RunSelfCheck() {
  RETURN_IF_ERROR(self_check_->CheckRank(*decoder_));
  ASSIGN_OR_RETURN(const GemmChoices choices, self_check_->TimeGemms());
  description_.mutable_gemm_choices()->insert(choices.begin(), choices.end());
  return absl::OkStatus();
}

absl::Status Rank::CreateCache(const BatchLimits& limits) {
  PoolBudget budget =
      PoolBudgetOf(assign_, *decoder_, *backend_, limits, uses(GpuFeature::kGraphs));
  budget.host_ranks = host_ranks_;
  const std::vector<PoolNeeds>& needs = budget.demand.pools;
  std::optional<DeviceMemory> device;
  if (traits_.has_device_memory) {
    ASSIGN_OR_RETURN(
        device, ExplainOutOfMemory(MemoryDuringLargestStep(limits.tokens, *backend_, *decoder_),
                                   "the largest step", kSmallerStepsAdvice));
  }
  const int64_t weight_bytes = decoder_->weight_bytes();
  ASSIGN_OR_RETURN(const std::vector<int> pages, ChoosePoolSizes(budget, weight_bytes, device));
  for (size_t i = 0; i < pages.size(); ++i) {
    rank::Pool& pool = *description_.add_pools();
    pool.set_retention(static_cast<rank::Pool::Retention>(needs[i].retention));
    pool.set_window(needs[i].window);
    pool.set_pages(pages[i]);
    pool.set_page_bytes(needs[i].page_bytes);
  }
  // A step's buffers are taken to be the same at every size.
  const auto other_bytes = [&](int size) -> int64_t {
    if (!device) return 0;
    return std::max<int64_t>(device->used - weight_bytes, 0) + ReservedDeviceBytes(budget, size);
  };
  AddFootprints(assign_, *decoder_, *backend_, other_bytes, description_);
  ASSIGN_OR_RETURN(
      cache_,
      ExplainOutOfMemory(KvCache::Create(*backend_, decoder_->cache_shares(), pages), "the KV pool",
                         "lower --kv-cache-memory-bytes or --gpu-memory-utilization"));
  return absl::OkStatus();
}

absl::Status Rank::CreateRunner(const BatchLimits& limits) {
  context_ = std::make_unique<StepContext>(*backend_, *decoder_, cache_, limits);
  StepRunner::Options options{.sampled_vocab = assign_.sampled_vocab(),
                              .max_drafts = assign_.speculation().max_drafts(),
                              .adaptive = assign_.speculation().adaptive(),
                              .processed_logprobs = assign_.processed_logprobs()};
  ASSIGN_OR_RETURN(options.drafter, MakeDrafter(assign_, *context_));
  ASSIGN_OR_RETURN(runner_, StepRunner::Create(std::move(options), *context_));
  return absl::OkStatus();
}

absl::Status Rank::WarmUp(Collective& collective, const GemmChoices& gemms) {
  if (traits_.has_fast_paths) {
    RETURN_IF_ERROR(backend_->accelerator().UseGemms(gemms));
    RETURN_IF_ERROR(self_check_->CheckGroup(collective, *decoder_, *runner_));
  }
  // The step prefills a prompt of zeros into page 0, and samples one token.
  rank::StepPlan plan;
  rank::Row& row = *plan.add_rows();
  row.set_tokens(warm_up_tokens_);
  for (int pool = 0; pool < cache_.paged_pool_count(); ++pool) row.add_page_tables()->add_pages(0);
  rank::SlotInit& init = *row.mutable_init();
  init.mutable_tokens()->Resize(warm_up_tokens_, 0);
  init.set_prompt_length(warm_up_tokens_);
  init.set_max_length(warm_up_tokens_ + 1);
  init.mutable_sampling()->set_repetition_penalty(1);
  return RunAndTimeStep(plan, collective, nullptr).status();
}

absl::StatusOr<rank::StepResult> Rank::Run(const rank::StepPlan& plan, Collective* collective,
                                           MaskMailbox& masks) {
  RETURN_IF_ERROR(checker_->Check(plan));
  if (!plan.saves().empty() && tiers_ != nullptr) tiers_->Save(plan);
  if (collective == nullptr) return absl::AbortedError("the epoch has ended");
  return RunAndTimeStep(plan, *collective, &masks);
}

absl::StatusOr<rank::StepResult> Rank::RunAndTimeStep(const rank::StepPlan& plan,
                                                      Collective& collective, MaskMailbox* masks) {
  const absl::Time start = absl::Now();
  absl::StatusOr<rank::StepResult> result = runner_->Run(plan, collective, masks);
  int tokens = 0;
  for (const rank::Row& row : plan.rows()) tokens += row.tokens();
  if (tokens < warm_up_tokens_ || !result.ok()) return result;
  const double seconds = absl::ToDoubleSeconds(absl::Now() - start) / tokens;
  // A GPU's small steps overstate what a prompt's token costs, so a GPU keeps the lowest time seen.
  if (traits_.constant_time_per_token || seconds_per_token_ == 0 || seconds < seconds_per_token_) {
    seconds_per_token_ = seconds;
  }
  return result;
}

bool Rank::HoldsAdapter(const rank::LoadAdapter& order) const {
  const auto it = adapter_digests_.find(order.slot());
  return it != adapter_digests_.end() && it->second == order.digest();
}

absl::Status Rank::LoadAdapter(const rank::LoadAdapter& order, std::string_view packed) {
  adapter_digests_.erase(order.slot());
  RETURN_IF_ERROR(runner_->LoadAdapter(order.slot(), packed));
  adapter_digests_[order.slot()] = order.digest();
  return absl::OkStatus();
}

void Rank::Leave() {
  if (tiers_ != nullptr) {
    tiers_->restorer().DropAll();
    // The next epoch treats every page as free, and would overwrite one that is being saved.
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
