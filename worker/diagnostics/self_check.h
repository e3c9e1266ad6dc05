// The checks that a GPU rank makes before it serves. It compares the plain paths with the reference
// backend, and refuses to serve if they differ. It compares each fast path with its plain path, and
// has the group switch off one that differs or fails.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_SELF_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_SELF_CHECK_H_

#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/accelerator.h"
#include "worker/diagnostics/attention_check.h"
#include "worker/diagnostics/collective_check.h"
#include "worker/diagnostics/feature_trials.h"
#include "worker/diagnostics/product_check.h"
#include "worker/step/step_runner.h"

namespace shardwell {

// As a rank loads, it passes observer() to the decoder, and then calls CheckRank, TimeGemms and
// ApplyBitTest in that order. It calls CheckGroup at the start of each epoch. Use it on the
// backend's thread.
class SelfCheck {
 public:
  struct Options {
    GpuFeatures allowed;  // The fast paths that the group has not disabled.
    bool deterministic = false;
    WeightFormat format;
    BatchLimits limits;
    FeatureTrials::Send send;
  };

  // `gpu` must outlive the check. The GPU takes no fast path until CheckRank has tested it.
  SelfCheck(Backend& gpu, Options options);

  // Returns the observer for Decoder::Load, through which the check samples the weights.
  MatrixObserver observer();
  // Makes every check that needs no other rank. It needs temporary GPU memory, so call it before
  // the KV pool is allocated.
  absl::Status CheckRank(Decoder& decoder);
  // Times cuBLASLt's algorithms, and returns the fastest for each product. The GPU uses these
  // choices until it is given the group's.
  absl::StatusOr<GemmChoices> TimeGemms();
  // Switches cuBLASLt off if it has failed the test of batch invariance that --deterministic makes.
  // Call it once the largest step has run, whose candidates it also logs.
  void ApplyBitTest();

  // Checks the collectives, and captures the runner's graphs.
  absl::Status CheckGroup(Collective& collective, Decoder& decoder, StepRunner& runner);

  FeatureTrials& trials() { return trials_; }

 private:
  absl::Status CheckKernels(const Decoder& decoder);
  absl::Status CheckAttentionFeatures(std::span<const AttentionCheck> attentions,
                                      const Decoder& decoder);
  absl::Status CheckLaunches(Decoder& decoder);
  absl::Status CheckCollectives(Collective& collective, Decoder& decoder);

  Backend& gpu_;
  const Options options_;
  const std::unique_ptr<Backend> reference_;
  FeatureTrials trials_;
  std::unique_ptr<ProductCheck> products_;      // Null after TimeGemms.
  std::optional<CollectiveCheck> collectives_;  // It is unset in a group of one rank.
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_SELF_CHECK_H_
