#include "worker/diagnostics/nccl_trial_rank.h"

#include <memory>

#include "base/status.h"
#include "kernels/accelerator.h"
#include "kernels/cuda/collective/nccl_settings.h"
#include "proto/rank.pb.h"
#include "worker/device.h"
#include "worker/diagnostics/collective_check.h"

namespace shardwell {
namespace {

// These are the sizes of Llama 3 8B.
constexpr int kHiddenSize = 4096;
constexpr int kVocabSize = 128256;

// Owns the device and the collective, so that they stay open after Run has returned.
class TrialRank {
 public:
  absl::Status Run(const NcclTrialOptions& place, LocalSocket& parent) {
    cuda::ConfineNcclToThisHost();
    ASSIGN_OR_RETURN(gpu_, OpenDevice({absl::StrCat("cuda:", place.rank), 1}, {}));
    Accelerator& accelerator = gpu_->accelerator();
    const Sharding sharding({.num_heads = place.size}, place.rank, place.size);
    ASSIGN_OR_RETURN(check_, CollectiveCheck::Create(*gpu_, sharding, kHiddenSize, kVocabSize,
                                                     /*has_experts=*/false));
    rank::WorkerMessage opened;
    ASSIGN_OR_RETURN(*opened.mutable_unique_id()->mutable_id(),
                     place.rank == 0 ? accelerator.NewUniqueId() : std::string());
    parent.Send(opened);

    rank::Join join;
    if (!parent.Read(join, kMaxNcclTrialMessageBytes)) return absl::CancelledError("");
    ASSIGN_OR_RETURN(collective_,
                     accelerator.Join({join.unique_id(), place.rank, place.size, place.timeout}));
    RETURN_IF_ERROR(check_->CheckGathers(*collective_));
    for (const GpuFeatures features : {GpuFeatures(), GpuFeatures{GpuFeature::kNcclAllToAll},
                                       GpuFeatures{GpuFeature::kNcclAllReduce}}) {
      accelerator.UseFeatures(features);
      RETURN_IF_ERROR(Annotate(check_->CheckSums(*collective_),
                               features.empty() ? "an all-gather" : features.ToString()));
    }
    if (!accelerator.AvailableFeatures().Has(GpuFeature::kNcclSymmetric)) return absl::OkStatus();
    absl::Status status = collective_->RegisterSymmetricMemory();
    if (status.ok()) status = check_->CheckGathers(*collective_);
    if (status.ok()) status = check_->CheckSums(*collective_);
    return Annotate(status, NameOf(GpuFeature::kNcclSymmetric));
  }

 private:
  std::unique_ptr<Backend> gpu_;
  std::optional<CollectiveCheck> check_;
  std::unique_ptr<Collective> collective_;
};

}  // namespace

void RunNcclTrialRank(const NcclTrialOptions& place, LocalSocket& parent) {
  TrialRank rank;
  const absl::Status status = rank.Run(place, parent);
  rank::WorkerMessage outcome;
  if (status.ok()) {
    outcome.mutable_joined();
  } else {
    outcome.mutable_failure()->set_message(status.message());
  }
  parent.Send(outcome);
  rank::Join unexpected;
  parent.Read(unexpected, kMaxNcclTrialMessageBytes);
}

}  // namespace shardwell
