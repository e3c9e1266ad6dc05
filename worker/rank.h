#ifndef SHARDWELL_WORKER_RANK_H_
#define SHARDWELL_WORKER_RANK_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/backend.h"
#include "kernels/collective.h"
#include "proto/rank.pb.h"
#include "worker/device.h"
#include "worker/diagnostics/self_check.h"
#include "worker/model/decoder.h"
#include "worker/model_source.h"
#include "worker/protocol_checks.h"
#include "worker/step/step_runner.h"
#include "worker/tiers/cache_tiers.h"

namespace shardwell {

// A loaded slice of a model, with its pool and the tiers below. It outlives epochs: the collective
// is passed in.
class Rank {
 public:
  using Send = std::function<void(rank::WorkerMessage)>;

  // The backend that a rank of `assign` needs.
  static absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const rank::Assign& assign,
                                                              const ModelConfig& config,
                                                              const DeviceOptions& options);
  // `assign` and `source` must outlive the rank. `send` carries the messages of the store and the
  // self-check, and must not block. `features` are the GPU's fast paths that its group allows.
  // ABORTED means that a fast path has broken the device, and that a new process may succeed.
  static absl::StatusOr<std::unique_ptr<Rank>> Load(const rank::Assign& assign, int index,
                                                    const ModelSource& source, GpuFeatures features,
                                                    std::unique_ptr<Backend> opened, Send send);

  // Whether it can take a seat that allows these features without being loaded again.
  bool CanUse(GpuFeatures features) const;
  // Between epochs. It may change the description.
  absl::Status Use(GpuFeatures features);

  int index() const { return index_; }
  const rank::Loaded& description() const { return description_; }

  // One thread calls this and the next three.
  Backend& backend() { return *backend_; }
  // Runs a real step on a new collective. Before that, a GPU takes up its group's choices of GEMM,
  // checks the collective and captures its graphs.
  absl::Status WarmUp(Collective& collective, const GemmChoices& gemms);
  // With a null `collective` it only saves: saves name confirmed pages, so they are good even if
  // the epoch has ended.
  absl::StatusOr<rank::StepResult> Run(const rank::StepPlan& plan, Collective* collective,
                                       MaskMailbox& masks);
  // Forgets the epoch: its restores, its sequences, and the graphs that hold its collective.
  void Leave();

  // Any thread may call these.
  absl::Status Restore(rank::Restore restore, bool prefetch);
  bool FlushSaves(absl::Time deadline);

 private:
  Rank(const rank::Assign& assign, int index, const ModelSource& source,
       std::unique_ptr<Backend> backend, Send send);

  bool uses(GpuFeature feature) const;
  std::string NumericsId() const;
  absl::Status LoadModel(const BatchLimits& limits, GpuFeatures features);
  absl::Status CheckGpu();
  absl::Status CreateCache(const BatchLimits& limits);
  absl::Status CreateRunner(const BatchLimits& limits);
  absl::Status CreateTiers();
  absl::StatusOr<rank::StepResult> TimeStep(const rank::StepPlan& plan, Collective& collective,
                                            MaskMailbox* masks);

  const rank::Assign& assign_;
  const int index_;
  const ModelSource& source_;
  const Send send_;
  rank::Loaded description_;
  std::optional<PlanChecker> checker_;
  int warm_up_tokens_ = 0;
  std::atomic<double> seconds_per_token_ = 0;  // What computing a prompt would take.
  const std::unique_ptr<Backend> backend_;
  const BackendTraits traits_ = backend_->traits();
  std::unique_ptr<Decoder> decoder_;
  std::unique_ptr<SelfCheck> self_check_;  // Null unless the backend has fast paths.
  KvCache cache_;
  std::unique_ptr<StepContext> context_;
  std::unique_ptr<StepRunner> runner_;
  std::unique_ptr<CacheTiers> tiers_;  // Null for none.
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_RANK_H_
