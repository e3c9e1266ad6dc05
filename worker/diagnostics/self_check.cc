#include "worker/diagnostics/self_check.h"

#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "kernels/reference/reference_backend.h"
#include "worker/diagnostics/delta_net_check.h"
#include "worker/diagnostics/latent_check.h"
#include "worker/diagnostics/launch_check.h"
#include "worker/diagnostics/lora_check.h"
#include "worker/diagnostics/mlp_check.h"
#include "worker/diagnostics/model_check.h"
#include "worker/diagnostics/row_check.h"

namespace shardwell {
namespace {

// Turns the failure of a plain path, which has no fallback, into the error with which the rank
// refuses to serve. An error that is not the GPU's fault, such as a lost peer or a lack of memory,
// is returned as it is.
absl::Status RequirePlain(const absl::Status& status) {
  if (!absl::IsDataLoss(status) && !absl::IsInternal(status)) return status;
  return absl::DataLossError(absl::StrCat(
      "the GPU fails its self-check on a plain path, so it will not serve: ", status.message(),
      ". Please report this line, with the model's name and the output of `shardwell doctor` and "
      "`nvidia-smi`. Until then, use other GPUs or --device cpu"));
}

std::string SecondsSince(absl::Time start) {
  return absl::StrFormat("%.2f s", absl::ToDoubleSeconds(absl::Now() - start));
}

}  // namespace

SelfCheck::SelfCheck(Backend& gpu, Options options)
    : gpu_(gpu),
      options_(std::move(options)),
      reference_(MakeReferenceBackend()),
      trials_(gpu, options_.allowed, options_.send),
      products_(std::make_unique<ProductCheck>(gpu, *reference_)) {}

MatrixObserver SelfCheck::observer() {
  return std::bind_front(&ProductCheck::Sample, products_.get());
}

absl::Status SelfCheck::CheckRank(Decoder& decoder) {
  const absl::Time start = absl::Now();
  RETURN_IF_ERROR(RequirePlain(CheckKernels(decoder)));
  RETURN_IF_ERROR(RequirePlain(CheckLaunches(decoder)));
  trials_.Use(GpuFeatures::All());
  const ModelConfig& config = decoder.config();
  if (decoder.sharding().size > 1) {
    ASSIGN_OR_RETURN(collectives_, CollectiveCheck::Create(gpu_, decoder.sharding(),
                                                           config.hidden_size, config.vocab_size,
                                                           /*has_experts=*/config.expert_size > 0));
  }
  LOG(INFO) << "rank " << decoder.sharding().rank << " checked its GPU in " << SecondsSince(start);
  return absl::OkStatus();
}

absl::Status SelfCheck::CheckKernels(const Decoder& decoder) {
  RETURN_IF_ERROR(CheckRowKernels(gpu_, *reference_, decoder));
  RETURN_IF_ERROR(products_->ComparePlainWithReference());
  std::vector<AttentionCheck> attentions;
  const ModelConfig& config = decoder.config();
  for (int cache_class = 0; cache_class < config.attention.size(); ++cache_class) {
    // The MTP module attends as one of the model's own classes does.
    if (config.IsMtpClass(cache_class) || config.attention[cache_class].latent) continue;
    AttentionCheck& check = attentions.emplace_back(gpu_, decoder, cache_class);
    RETURN_IF_ERROR(Annotate(check.ComparePlainWithReference(*reference_), "attention"));
  }
  RETURN_IF_ERROR(Annotate(CheckLatentAttention(gpu_, *reference_, decoder), "latent attention"));
  RETURN_IF_ERROR(Annotate(CheckDeltaNet(gpu_, *reference_, decoder), "the delta net"));
  RETURN_IF_ERROR(CheckLora(gpu_, *reference_, decoder));
  ModelCheck miniature{MiniatureOf(config), options_.format};
  RETURN_IF_ERROR(Annotate(CompareModelWithReference(miniature, gpu_, *reference_).status(),
                           "a miniature of the model"));
  if (decoder.cache_shares()[0].shape.dtype == DType::kFp8) {
    miniature.fp8_kv = true;
    RETURN_IF_ERROR(Annotate(CompareModelWithReference(miniature, gpu_, *reference_).status(),
                             "a miniature of the model with an FP8 KV cache"));
  }

  RETURN_IF_ERROR(
      trials_.TryAlone(GpuFeature::kCublasLt, {}, [&] { return products_->CompareWithPlain(); }));
  if (!options_.deterministic) {
    RETURN_IF_ERROR(trials_.TryAlone(GpuFeature::kSmallBatchGemm, {}, [&] {
      return products_->CompareWithPlain(ProductCheck::kSmallBatch);
    }));
  }
  RETURN_IF_ERROR(CheckMlpFeatures(gpu_, trials_, products_->products(), config.gating));
  return CheckAttentionFeatures(attentions, decoder);
}

absl::Status SelfCheck::CheckAttentionFeatures(std::span<const AttentionCheck> attentions,
                                               const Decoder& decoder) {
  const auto compare_with_plain = [&] {
    for (const AttentionCheck& check : attentions) RETURN_IF_ERROR(check.CompareWithPlain());
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(trials_.TryAlone(GpuFeature::kSplitAttention, {}, [&] {
    RETURN_IF_ERROR(compare_with_plain());
    return CheckLatentAttention(gpu_, *reference_, decoder);
  }));
  if (options_.deterministic) return absl::OkStatus();
  RETURN_IF_ERROR(trials_.TryAlone(GpuFeature::kFlashInferPrefill, {}, compare_with_plain));
  return trials_.TryAlone(GpuFeature::kFlashInferMla, {},
                          [&] { return CheckFlashInferMla(gpu_, trials_, decoder); });
}

absl::Status SelfCheck::CheckLaunches(Decoder& decoder) {
  const GpuFeatures launches = {GpuFeature::kOverlappedLaunches, GpuFeature::kGraphs};
  if (trials_.usable().Within(launches).empty()) return absl::OkStatus();
  const GpuFeatures kernels = GpuFeatures::All().Without(launches);
  LaunchCheck check(gpu_, decoder, options_.limits);
  trials_.Use(kernels);
  RETURN_IF_ERROR(check.RunPlain());
  const auto compare = [&](bool from_graphs) {
    RETURN_IF_ERROR(check.CompareWithPlain(from_graphs));
    return CheckLora(gpu_, *reference_, decoder, from_graphs);
  };
  RETURN_IF_ERROR(trials_.TryAlone(GpuFeature::kOverlappedLaunches, kernels,
                                   [&] { return compare(/*from_graphs=*/false); }));
  return trials_.TryAlone(GpuFeature::kGraphs, GpuFeatures::All(),
                          [&] { return compare(/*from_graphs=*/true); });
}

// Timing may choose algorithms that CheckRank has not seen, so those are compared too.
absl::StatusOr<GemmChoices> SelfCheck::TimeGemms() {
  const absl::Time start = absl::Now();
  GemmChoices choices;
  RETURN_IF_ERROR(trials_.TryAlone(GpuFeature::kCublasLt, GpuFeatures::All(), [&] {
    ASSIGN_OR_RETURN(choices, gpu_.accelerator().TimeGemms());
    RETURN_IF_ERROR(gpu_.accelerator().UseGemms(choices));
    if (choices.empty()) return absl::OkStatus();
    trials_.Use({GpuFeature::kCublasLt});
    return products_->CompareWithPlain(ProductCheck::kSmallBatch);
  }));
  LOG_IF(INFO, !choices.empty()) << "timing the products took " << SecondsSince(start);
  products_.reset();
  trials_.Use(GpuFeatures::All());
  return choices;
}

void SelfCheck::ApplyBitTest() {
  const GpuFeatures chosen = gpu_.accelerator().ChosenFeatures();
  LOG_IF(INFO, !chosen.empty()) << "the largest step uses " << chosen.ToString();
  const absl::Status status = gpu_.accelerator().CheckCublasBatchInvariance();
  if (!status.ok()) trials_.Fail(GpuFeature::kCublasLt, status);
}

absl::Status SelfCheck::CheckGroup(Collective& collective, Decoder& decoder, StepRunner& runner) {
  const absl::Time start = absl::Now();
  if (collectives_) RETURN_IF_ERROR(CheckCollectives(collective, decoder));
  size_t graphs = 0;
  RETURN_IF_ERROR(trials_.TryInGroup(GpuFeature::kGraphs, [&] {
    if (collectives_) RETURN_IF_ERROR(collectives_->CheckSums(collective, /*from_graphs=*/true));
    const absl::StatusOr<size_t> captured = runner.CaptureGraphs(collective);
    graphs = captured.value_or(0);
    const absl::Status& status = captured.status();
    // A group whose graphs do not fit its memory can serve without them.
    return absl::IsResourceExhausted(status) ? absl::InternalError(status.message()) : status;
  }));
  LOG_IF(INFO, decoder.sharding().rank == 0)
      << "the group joined, and captured " << graphs << " graphs, in " << SecondsSince(start);
  return absl::OkStatus();
}

absl::Status SelfCheck::CheckCollectives(Collective& collective, Decoder& decoder) {
  const CollectiveCheck& check = collectives_.value();
  trials_.Use({});
  RETURN_IF_ERROR(RequirePlain(check.CheckGathers(collective)));
  RETURN_IF_ERROR(RequirePlain(check.CheckSums(collective)));
  RETURN_IF_ERROR(RequirePlain(check.CheckExpertGather(collective)));
  // A group uses only one of the two fast all-reduces, so only that one is checked.
  const bool uses_nccl_all_reduce =
      !options_.deterministic && trials_.usable().Has(GpuFeature::kNcclAllReduce);
  const GpuFeature feature =
      uses_nccl_all_reduce ? GpuFeature::kNcclAllReduce : GpuFeature::kNcclAllToAll;
  const auto check_sums = [&] {
    RETURN_IF_ERROR(check.CheckSums(collective));
    return decoder.WarmUpCollectives(collective);
  };
  RETURN_IF_ERROR(trials_.usable().Has(feature) ? trials_.TryInGroup(feature, check_sums)
                                                : decoder.WarmUpCollectives(collective));
  // Registering cannot be undone, so it comes after the checks of the paths that it replaces.
  RETURN_IF_ERROR(trials_.TryInGroup(GpuFeature::kNcclSymmetric, [&] {
    RETURN_IF_ERROR(collective.RegisterSymmetricMemory());
    RETURN_IF_ERROR(check.CheckGathers(collective));
    return check_sums();
  }));
  return trials_.TryInGroup(GpuFeature::kShardedSampling,
                            [&] { return check.CheckSampling(collective); });
}

}  // namespace shardwell
