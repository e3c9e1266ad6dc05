#include "worker/rank.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "base/host.h"
#include "base/status.h"
#include "checkpoint/model_files.h"

namespace shardwell {
namespace {

absl::StatusOr<std::unique_ptr<WeightSource>> OpenWeights(const rank::Assign& assign,
                                                          const ModelConfig& config) {
  if (assign.dummy_weights()) return MakeDummyWeights(/*seed=*/0, config.dtype);
  ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::Open({assign.model(), assign.revision(),
                                                             assign.download_directory()}));
  ASSIGN_OR_RETURN(const auto paths, files.FetchWeights());
  return OpenCheckpoint(paths, UserCacheDirectory() + "/shardwell/fingerprints");
}

std::string NumericsId(const Backend& backend, int tp_size) {
  constexpr size_t kDigits = 16;
  const Digest digest = Sha256()
                            .Field("backend", backend.Numerics())
                            .Field("tp_size", absl::StrCat(tp_size))
                            .Finish();
  return ToHex(digest).substr(0, kDigits);
}

PromptStore::Options StoreOptions(const rank::Assign& assign, const ModelConfig& config,
                                  const Sharding& sharding, const KvShape& shape) {
  const rank::Store& store = assign.store();
  return {.directory = {store.directory(), static_cast<uint64_t>(store.max_bytes()),
                        sharding.written_kv_heads},
          .kind = {.writer = {sharding.kv_writer, sharding.size, sharding.kv_heads},
                   .head_dim = shape.head_dim,
                   .dtype = shape.dtype,
                   .layouts = shape.layouts},
          .identity = {.config = DigestOf(config),
                       .weight_dtype = assign.dtype(),
                       .kv_dtype = shape.dtype,
                       .model_revision = kModelRevision},
          .writes = sharding.kv_writer == sharding.rank,
          .restore_wait = absl::Milliseconds(store.restore_wait_ms())};
}

StepRunner::Options RunnerOptions(const rank::Assign& assign) {
  const rank::Speculation& speculation = assign.speculation();
  return {.limits = {assign.max_sequences(), assign.max_batched_tokens(), assign.max_model_len()},
          .sampled_vocab = assign.sampled_vocab(),
          .drafter = speculation.max_drafts() > 0
                         ? NgramDrafter(speculation.min_match(), speculation.max_match())
                         : nullptr};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Rank>> Rank::Load(const rank::Assign& assign,
                                                 const DeviceOptions& options, Send send) {
  ASSIGN_OR_RETURN(const ModelConfig config, ParseModelConfig(assign.config_json()));
  RETURN_IF_ERROR(CheckTensorParallelSize(config, assign.size()));
  const Sharding sharding(config, assign.rank(), assign.size());

  std::unique_ptr<Rank> self(new Rank());
  ASSIGN_OR_RETURN(self->backend_, OpenDevice(options));
  Backend& backend = *self->backend_;
  ASSIGN_OR_RETURN(self->source_, OpenWeights(assign, config));
  ASSIGN_OR_RETURN(ModelWeights weights, LoadWeights(config, sharding, *self->source_,
                                                     ParseDType(assign.dtype()), backend));
  self->description_.set_weight_bytes(weights.bytes);
  self->description_.set_device(backend.Numerics());
  self->description_.set_numerics_id(NumericsId(backend, assign.size()));
  ASSIGN_OR_RETURN(self->decoder_, Decoder::Create(config, sharding, std::move(weights),
                                                   assign.max_batched_tokens(), backend));
  const KvShape shape =
      self->decoder_->kv_shape(ParseDType(assign.kv_cache_dtype()).value_or(DType::kF16));
  RETURN_IF_ERROR(self->CreatePool(assign, shape));
  ASSIGN_OR_RETURN(self->runner_, StepRunner::Create(RunnerOptions(assign), backend,
                                                     *self->decoder_, *self->pool_));
  self->warm_up_tokens_ =
      std::min({kPageTokens, assign.max_batched_tokens(), assign.max_model_len() - 1});
  if (assign.has_store()) {
    PromptStore::Options store = StoreOptions(assign, config, sharding, shape);
    store.kind.numerics_id = self->description_.numerics_id();
    store.send = std::move(send);
    self->store_ = std::make_unique<PromptStore>(std::move(store), *self->source_, *self->pool_);
  }
  return self;
}

absl::Status Rank::CreatePool(const rank::Assign& assign, const KvShape& shape) {
  constexpr int64_t kMaxPages = int64_t{1} << 22;
  const auto page_bytes = static_cast<int64_t>(backend_->PageBytes(shape));
  const auto memory = static_cast<int64_t>(UsableMemoryBytes());
  int64_t pages = assign.kv_cache_bytes() / page_bytes;
  if (assign.kv_cache_bytes() == 0) {
    // The ranks may all be on this host. Half of what their weights leave is for KV, up to a
    // quarter of all memory, and no more than the longest sequences could fill.
    const int64_t share = memory / assign.size();
    const int64_t bytes = std::min((share - description_.weight_bytes()) / 2, share / 4);
    pages =
        std::min(std::max(bytes, share / 16) / page_bytes,
                 int64_t{assign.max_sequences()} * CeilDiv(assign.max_model_len(), kPageTokens));
  }
  if (pages < 1 || assign.kv_cache_bytes() > memory) {
    return Invalid("--kv-cache-memory-bytes must be between one page (", page_bytes,
                   ") and this host's memory (", memory, ")");
  }
  description_.set_pages(static_cast<int>(std::min(pages, kMaxPages)));
  description_.set_page_bytes(page_bytes);
  ASSIGN_OR_RETURN(pool_, backend_->CreateKvPool(shape, description_.pages()));
  return absl::OkStatus();
}

absl::Status Rank::WarmUp(Collective& collective) {
  runner_->Reset();
  rank::StepPlan plan;
  rank::Row& row = *plan.add_rows();
  row.set_tokens(warm_up_tokens_);
  row.add_pages(0);
  rank::SlotInit& init = *row.mutable_init();
  init.mutable_tokens()->Resize(warm_up_tokens_, 0);
  init.set_prompt_length(warm_up_tokens_);
  init.set_max_length(warm_up_tokens_ + 1);
  init.mutable_sampling()->set_repetition_penalty(1);
  return Run(plan, collective).status();
}

void Rank::Save(const rank::StepPlan& plan) {
  if (store_ == nullptr) return;
  for (const rank::Block& block : plan.saves()) store_->Save(block);
}

absl::StatusOr<rank::StepResult> Rank::Run(const rank::StepPlan& plan, Collective& collective) {
  const absl::Time start = absl::Now();
  absl::StatusOr<rank::StepResult> result = runner_->Run(plan, collective);
  int tokens = 0;
  for (const rank::Row& row : plan.rows()) tokens += row.tokens();
  if (tokens >= warm_up_tokens_)
    seconds_per_token_ = absl::ToDoubleSeconds(absl::Now() - start) / tokens;
  return result;
}

void Rank::Restore(rank::Restore restore) {
  if (store_ == nullptr) return;
  store_->restorer().Start(std::move(restore), absl::Seconds(seconds_per_token_ * kBlockTokens));
}

void Rank::DropRestores() {
  if (store_ != nullptr) store_->restorer().DropAll();
}

bool Rank::FlushSaves(absl::Time deadline) { return store_ == nullptr || store_->Flush(deadline); }

}  // namespace shardwell
