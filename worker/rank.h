// A worker's loaded share of the model, with all that it needs to run steps.
#ifndef SHARDWELL_WORKER_RANK_H_
#define SHARDWELL_WORKER_RANK_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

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

// Holds one tensor-parallel slice of a model, its KV pools, and the cache tiers below them. A rank
// outlives epochs, so each call that needs a collective is given one. One thread must make all
// calls, except those that say otherwise.
class Rank {
 public:
  using Send = std::function<void(rank::WorkerMessage)>;

  // Opens the device with the data types that a rank of `assign` needs.
  static absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const rank::Assign& assign,
                                                              const ModelConfig& config,
                                                              const DeviceOptions& options);
  // Loads the rank that `seat` names onto `backend`, which comes from OpenBackend, and allocates
  // its pools. `assign`, `source` and `network` must outlive the rank. `send` carries the messages
  // of the tiers and the self-check, and must not block. `features` are the GPU's fast paths that
  // the group allows. ABORTED means that a fast path has broken the device, and that a new process
  // may succeed. RESOURCE_EXHAUSTED means that the rank does not fit the memory.
  static absl::StatusOr<std::unique_ptr<Rank>> Load(const rank::Assign& assign,
                                                    const rank::Seat& seat,
                                                    const ModelSource& source, GpuFeatures features,
                                                    std::unique_ptr<Backend> backend,
                                                    BlockNetwork& network, Send send);

  // Returns whether the rank can serve in a group that allows `features` without being loaded
  // again. It cannot if its self-check skipped one of them.
  bool CanUse(GpuFeatures features) const;
  // Switches to the fast paths that a new group allows. Call it between epochs. It may change the
  // numerics id in description(), and then empties the host tier.
  absl::Status Use(GpuFeatures features);

  int index() const { return index_; }
  // Returns the number of ranks in its group.
  int size() const { return size_; }
  // Returns the rank's sizes and limits, for the coordinator.
  const rank::Loaded& description() const { return description_; }

  Backend& backend() { return *backend_; }
  // Runs a real step on a new collective. Before that, a GPU adopts its group's choices of GEMM
  // algorithm, checks the collective and captures its graphs.
  absl::Status WarmUp(Collective& collective, const GemmChoices& gemms);
  // Checks the plan, starts its saves, and runs its step. `collective` is null if the epoch has
  // ended. The result is then ABORTED, but the saves still start, since they name pages that every
  // rank has confirmed.
  absl::StatusOr<rank::StepResult> Run(const rank::StepPlan& plan, Collective* collective,
                                       MaskMailbox& masks);
  // Returns whether the adapter slot that `order` names has its adapter, from an earlier epoch.
  bool HoldsAdapter(const rank::LoadAdapter& order) const;
  // Puts a packed adapter into that slot, which is empty after an error. Call it between steps.
  absl::Status LoadAdapter(const rank::LoadAdapter& order, std::string_view packed);
  // Drops the epoch's restores, its sequences, and the graphs that hold its collective.
  void Leave();

  // Starts to restore blocks into the pools, or with `prefetch` only into the host tier. Any thread
  // may call it.
  absl::Status Restore(rank::Restore restore, bool prefetch);
  // Writes the queued saves, and returns false if some are left at `deadline`. Any thread may call
  // it.
  bool FlushSaves(absl::Time deadline);

 private:
  Rank(const rank::Assign& assign, const rank::Seat& seat, const ModelSource& source,
       std::unique_ptr<Backend> backend, BlockNetwork& network, Send send);

  // Returns whether this rank takes the fast path `feature`.
  bool uses(GpuFeature feature) const;
  std::string NumericsId() const;
  // These five are the stages of Load, in order.
  absl::Status LoadModel(const BatchLimits& limits, GpuFeatures features);
  absl::Status RunSelfCheck();
  absl::Status CreateCache(const BatchLimits& limits);
  absl::Status CreateRunner(const BatchLimits& limits);
  absl::Status CreateTiers();
  // Runs a step, and updates seconds_per_token_ from the time that it took.
  absl::StatusOr<rank::StepResult> RunAndTimeStep(const rank::StepPlan& plan,
                                                  Collective& collective, MaskMailbox* masks);

  const rank::Assign& assign_;
  const int index_;
  const int size_;
  const int host_ranks_;
  const ModelSource& source_;
  BlockNetwork& network_;
  const Send send_;
  rank::Loaded description_;
  std::optional<PlanChecker> checker_;
  int warm_up_tokens_ = 0;  // The length of the prompt that WarmUp runs.
  // An estimate of the time to compute one prompt token. It sets the deadlines of restores.
  std::atomic<double> seconds_per_token_ = 0;
  const std::unique_ptr<Backend> backend_;
  const BackendTraits traits_ = backend_->traits();
  std::unique_ptr<Decoder> decoder_;
  std::unique_ptr<SelfCheck> self_check_;  // Null unless the backend has fast paths.
  KvCache cache_;
  std::unique_ptr<StepContext> context_;
  std::unique_ptr<StepRunner> runner_;
  std::map<int, std::string> adapter_digests_;  // By adapter slot.
  std::unique_ptr<CacheTiers> tiers_;           // Null if there is neither a host tier nor a store.
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_RANK_H_
