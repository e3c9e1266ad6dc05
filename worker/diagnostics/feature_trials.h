// Runs the self-check of each GPU feature (a fast path), and tracks which features have passed.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_FEATURE_TRIALS_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_FEATURE_TRIALS_H_

#include <functional>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/gpu_features.h"
#include "kernels/backend.h"
#include "proto/rank.pb.h"

namespace shardwell {

// Decides which features a GPU rank may use. It tells the coordinator when each feature's check
// starts and how it ends, so that even a hang or a crash is blamed on the right feature. Use it on
// the backend's thread.
class FeatureTrials {
 public:
  using Send = std::function<void(rank::WorkerMessage)>;
  using Check = absl::FunctionRef<absl::Status()>;

  // Switches every feature off to begin with. `gpu` must outlive the trials. `allowed` has the
  // features that the rank's group has not disabled.
  FeatureTrials(Backend& gpu, GpuFeatures allowed, Send send);

  // Returns the features that are allowed, that the GPU has, and that have not failed on this rank.
  GpuFeatures usable() const;
  // Switches on those of `features` that are usable, and switches all others off.
  void Use(GpuFeatures features);

  // Runs a check that needs no other rank, with `feature` and `others` on. It does nothing if
  // `feature` is not usable. A failure switches the feature off, and is returned as an error only
  // if memory ran out, or as ABORTED if the GPU is left broken.
  absl::Status TryAlone(GpuFeature feature, GpuFeatures others, Check check);
  // Is like TryAlone for a check that all ranks take part in, with every usable feature on. A
  // failure is an error, since the other ranks still use the feature. The coordinator then sends
  // each rank a new Seat without it.
  absl::Status TryInGroup(GpuFeature feature, Check check);

  // Switches off and reports a feature whose fault was found outside these checks.
  void Fail(GpuFeature feature, const absl::Status& why);

  // Returns whether all of `allowed` were allowed when the rank loaded, so that none has missed its
  // check.
  bool Covers(GpuFeatures allowed) const { return allowed.Without(tried_).empty(); }
  // Takes the features that a new Seat allows, and reports again each of them that has failed here.
  void Allow(GpuFeatures allowed);

 private:
  // Runs `check`, and sends a FeatureCheck message before and after it.
  absl::Status Run(GpuFeature feature, Check check) const;
  void Report(GpuFeature feature, rank::FeatureCheck::State state,
              std::string_view reason = "") const;

  Backend& gpu_;
  const Send send_;
  const GpuFeatures tried_;  // The features that were allowed when the rank loaded.
  GpuFeatures allowed_;
  std::map<GpuFeature, std::string> faults_;  // Each feature that has failed, and why.
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_FEATURE_TRIALS_H_
