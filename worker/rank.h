#ifndef SHARDWELL_WORKER_RANK_H_
#define SHARDWELL_WORKER_RANK_H_

#include <atomic>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "checkpoint/weights.h"
#include "kernels/backend.h"
#include "kernels/collective.h"
#include "proto/rank.pb.h"
#include "worker/cache_tiers.h"
#include "worker/decoder.h"
#include "worker/device.h"
#include "worker/step_runner.h"

namespace shardwell {

// A loaded slice of a model, with its pool and the tiers below. It outlives epochs: the collective
// is passed in.
class Rank {
 public:
  using Send = std::function<void(rank::WorkerMessage)>;

  // Downloads the weights if need be. `send` carries the store's messages, and must not block.
  static absl::StatusOr<std::unique_ptr<Rank>> Load(const rank::Assign& assign,
                                                    const DeviceOptions& options, Send send);

  const rank::Loaded& description() const { return description_; }

  // One thread calls this and the next three. Null unless the rank is on one.
  Accelerator* accelerator() { return backend_->accelerator(); }
  // Runs a real step on a new collective.
  absl::Status WarmUp(Collective& collective);
  // With a null `collective` it only saves: saves name confirmed pages, so they are good even if
  // the epoch has ended.
  absl::StatusOr<rank::StepResult> Run(const rank::StepPlan& plan, Collective* collective);
  // Forgets the epoch, and drops the graphs that hold its collective.
  void Leave() { runner_->Reset(); }

  // Any thread may call these.
  void Restore(rank::Restore restore);
  void Prefetch(rank::Restore blocks);
  void DropRestores();
  bool FlushSaves(absl::Time deadline);

 private:
  Rank() = default;

  absl::Status LoadModel(const rank::Assign& assign, const ModelConfig& config,
                         const Sharding& sharding, const BatchLimits& limits);
  absl::Status CreatePool(const rank::Assign& assign, const BatchLimits& limits);
  absl::Status CreateTiers(const rank::Assign& assign, Send send);
  absl::StatusOr<rank::StepResult> TimeStep(const rank::StepPlan& plan, Collective& collective);

  rank::Loaded description_;
  int warm_up_tokens_ = 0;
  std::atomic<double> seconds_per_token_ = 0;  // What computing a prompt would take.
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<WeightSource> source_;
  std::unique_ptr<WeightSource> head_source_;  // Null unless an MTP head has a folder of its own.
  std::unique_ptr<Decoder> decoder_;
  KvPools pools_;
  std::unique_ptr<StepRunner> runner_;
  std::unique_ptr<CacheTiers> tiers_;  // Null for none.
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_RANK_H_
