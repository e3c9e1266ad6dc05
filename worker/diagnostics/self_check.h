// What a GPU rank proves before it serves. It compares the plain paths with the reference backend,
// and refuses to serve if they differ. It compares each fast path with its plain path, and has the
// group do without one that differs or fails.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_SELF_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_SELF_CHECK_H_

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/accelerator.h"
#include "worker/diagnostics/collective_check.h"
#include "worker/diagnostics/feature_trials.h"
#include "worker/diagnostics/product_check.h"
#include "worker/step/step_runner.h"

namespace shardwell {

// A rank calls the first four in order as it loads, and CheckGroup in each epoch.
class SelfCheck {
 public:
  struct Options {
    GpuFeatures allowed;
    bool deterministic = false;
    WeightFormat format;
    BatchLimits limits;
    FeatureTrials::Send send;
  };

  // `gpu` must outlive the check. It takes no fast path until CheckRank has passed it.
  SelfCheck(Backend& gpu, Options options);

  // For LoadWeights.
  MatrixObserver observer();
  // Checks all that needs no other rank. It borrows memory, so it comes before the pool is made.
  absl::Status CheckRank(Decoder& decoder);
  // Returns this rank's choices, which the GPU then uses until it is given the group's.
  absl::StatusOr<GemmChoices> TimeGemms();
  // Once the largest step has run, switches cuBLASLt off if it failed --deterministic's bit test.
  void ApplyBitTest();

  // Checks the collectives, and captures the runner's graphs.
  absl::Status CheckGroup(Collective& collective, Decoder& decoder, StepRunner& runner);

  FeatureTrials& trials() { return trials_; }

 private:
  absl::Status CheckKernels(const Decoder& decoder);
  absl::Status CheckLaunches(Decoder& decoder);
  absl::Status CheckCollectives(Collective& collective, Decoder& decoder);

  Backend& gpu_;
  const Options options_;
  const std::unique_ptr<Backend> reference_;
  FeatureTrials trials_;
  std::unique_ptr<ProductCheck> products_;      // Until the products have been timed.
  std::optional<CollectiveCheck> collectives_;  // None in a group of one.
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_SELF_CHECK_H_
