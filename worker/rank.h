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
#include "worker/cache_tiers.h"
#include "worker/decoder.h"
#include "worker/device.h"
#include "worker/model_source.h"
#include "worker/protocol_checks.h"
#include "worker/step_runner.h"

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
  // `source` must outlive the rank. `send` carries the store's messages, and must not block.
  static absl::StatusOr<std::unique_ptr<Rank>> Load(const rank::Assign& assign, int index,
                                                    const ModelSource& source,
                                                    std::unique_ptr<Backend> opened, Send send);

  int index() const { return index_; }
  const rank::Loaded& description() const { return description_; }

  // One thread calls this and the next three.
  Backend& backend() { return *backend_; }
  // Runs a real step on a new collective.
  absl::Status WarmUp(Collective& collective);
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
  Rank() = default;

  bool accelerated() const { return backend_->accelerator() != nullptr; }
  absl::Status LoadModel(const rank::Assign& assign, const ModelSource& source,
                         const BatchLimits& limits);
  absl::Status CreatePool(const rank::Assign& assign, const BatchLimits& limits);
  absl::Status CreateTiers(const rank::Assign& assign, const ModelSource& source, Send send);
  absl::StatusOr<rank::StepResult> TimeStep(const rank::StepPlan& plan, Collective& collective,
                                            MaskMailbox* masks);

  int index_ = 0;
  rank::Loaded description_;
  std::optional<PlanChecker> checker_;
  int warm_up_tokens_ = 0;
  std::atomic<double> seconds_per_token_ = 0;  // What computing a prompt would take.
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Decoder> decoder_;
  KvPools pools_;
  std::unique_ptr<StepRunner> runner_;
  std::unique_ptr<CacheTiers> tiers_;  // Null for none.
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_RANK_H_
